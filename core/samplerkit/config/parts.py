"""The settings `in_thought`, `in_tool_call` and `post_thinking`, which hold other settings."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from samplerkit.reply import settings as reply
from samplerkit.reply.parts import Part
from samplerkit.steps import Setting
from samplerkit.steps.registry import registry

# For each part, the settings that replace the request's own there. A later one wins.
REPLACING = {
    Part.ANSWER: ("post_thinking",),
    Part.THOUGHT: ("in_thought",),
    Part.TOOL_CALL: ("post_thinking", "in_tool_call"),
}


class PartValues(Mapping[str, Any]):
    """Checked values by their settings' names, frozen. Stored pickles name this class."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return PartValues, (self._values,)


# `Reading` has checked what is in it by the time that pydantic sees it.
_PART = Annotated[Any, PlainValidator(lambda values: PartValues(values)), PlainSerializer(dict)]
PART_SETTINGS = {
    name: Setting(PartValues({}), annotation=_PART)
    for name in ("in_thought", "in_tool_call", "post_thinking")
}


def part_settings(values: Mapping[str, Any], part: Part) -> dict[str, Any]:
    """From a request's merged values to those that hold in one part, with no parts among them."""
    own = without_parts(values)
    for name in REPLACING[part]:
        own.update(values.get(name, {}))
    return own


def without_parts(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in PART_SETTINGS}


def has_parts(values: Mapping[str, Any]) -> bool:
    return not PART_SETTINGS.keys().isdisjoint(values.keys())


def can_differ_by_part(name: str) -> bool:
    """A step's state, and a banned phrase that has begun, both reach across the parts' borders."""
    if name in reply.SETTINGS or name in PART_SETTINGS or name == "seed":
        return False
    step = registry().by_setting.get(name)
    return step is None or not (step.stateful or step.name == "banned_strings")


def for_any_model(values: dict[str, Any]) -> dict[str, Any]:
    """A preset has to serve a model whether or not that thinks or calls tools."""
    if values.keys().isdisjoint([*reply.NEED_A_THOUGHT, *reply.NEED_A_CALL]):
        return values
    return {"parts_optional": True} | values
