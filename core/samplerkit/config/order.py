"""The setting `order`, which names steps as we do or as other programs do."""

import re
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator

from samplerkit.errors import unknown_name
from samplerkit.steps.registry import Registry, registry
from samplerkit.steps.values import items

MAX_ORDER_LENGTH = 64

# Names in other programs' orders that stand for two of our steps, or for none.
_FOREIGN_STEPS = {
    "top_p_top_k": ("top_k", "top_p"),
    "encoder_repetition_penalty": (),
    "infill": (),
    "loop_guard": (),
    "skew": (),
}


def order_names(value: Any) -> list[str]:
    """The names in an order, which is a list or has one name a line."""
    if isinstance(value, str) and not value.lstrip().startswith("["):
        value = re.split(r"[\n,;]", value, maxsplit=MAX_ORDER_LENGTH)
    value = items(value, MAX_ORDER_LENGTH)
    if not all(isinstance(name, str) for name in value):
        raise ValueError("should be a list of step names")
    return [name.strip().lower().replace("-", "_") for name in value if name.strip()]


def steps_named(name: str) -> tuple[str, ...] | None:
    """None for a name that is unknown."""
    return _meanings(registry()).get(name)


@cache
def _meanings(known: Registry) -> dict[str, tuple[str, ...]]:
    aliases = {alias: (step.name,) for step in known.steps for alias in step.aliases}
    return _FOREIGN_STEPS | aliases | {name: (name,) for name in known.by_name}


def _order(value: Any) -> tuple[str, ...]:
    steps: list[str] = []
    for name in order_names(value):
        if (meant := steps_named(name)) is None:
            raise ValueError(f"has an {unknown_name(name, registry().by_name, 'step')}")
        steps += meant
    return tuple(dict.fromkeys(steps))


Order = Annotated[tuple[str, ...], BeforeValidator(_order)]
