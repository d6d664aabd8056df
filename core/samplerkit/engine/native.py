"""Who applies temperature, the cuts and the penalties: the engine or the chain."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from samplerkit.settings import Settings
from samplerkit.steps import Step, active_steps
from samplerkit.steps.builtin.temperature import is_greedy

# The settings that engines have too, at the values that leave them off.
NEUTRAL: dict[str, Any] = {
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
}


@dataclass(frozen=True)
class Native:
    """The steps that an engine runs itself, before and after the chain, and the values it takes."""

    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def can_run(self, step: Step, settings: Settings) -> bool:
        return (
            step.name in self.before + self.after
            and not step.is_extended(settings)
            and all(self._takes(name, getattr(settings, name)) for name in step.switches)
        )

    def _takes(self, name: str, value: float) -> bool:
        low, high = self.limits.get(name, (-math.inf, math.inf))
        return low <= value <= high or (name == "temperature" and value == 0)


class Split(NamedTuple):
    chain: Settings | None
    engine: dict[str, Any]


class _Division(NamedTuple):
    # The settings that the engine applies, at their neutral values; and all the engine's values.
    left: dict[str, Any]
    engine: dict[str, Any]


def split(settings: Settings, native: Native) -> Split:
    """Leave to the engine whatever gives the chain's result there, and neutralise the rest."""
    parts = settings.by_part()
    if len(parts) == 1:
        (left, engine), has_chain = _divide(parts[0], native, may_keep_all=True)
        return Split(parts[0].model_copy(update=left) if has_chain else None, engine)

    # The engine holds one value of each setting for a whole reply.
    left, engine = {}, dict(NEUTRAL)
    for fewer in (native, replace(native, after=()), Native()):
        first, *others = (_divide(part, fewer, may_keep_all=False)[0] for part in parts)
        if all(other == first for other in others):
            left, engine = first
            break
    changes = dict(left)
    for name in settings.part_names():
        values = getattr(settings, name)
        changes[name] = type(values)({key: left.get(key, value) for key, value in values.items()})
    return Split(settings.model_copy(update=changes), engine)


def _divide(settings: Settings, native: Native, may_keep_all: bool) -> tuple[_Division, bool]:
    """The division, and whether it leaves any step to a chain."""
    steps = list(active_steps(settings))
    able = [native.can_run(step, settings) for step in steps]
    start, end = 0, len(steps)
    if may_keep_all and all(able) and not (settings.order or settings.temperature_last):
        # Nothing is asked for that the engine lacks, so its own order holds.
        start = end
    while start < end and able[start] and _in_order(steps[: start + 1], native.before):
        start += 1
    while start < end and able[end - 1] and _in_order(steps[end - 1 :], native.after):
        end -= 1

    theirs = {name for step in steps[:start] + steps[end:] for name in step.switches}
    left = {name: off for name, off in NEUTRAL.items() if name in theirs}
    engine = NEUTRAL | {name: getattr(settings, name) for name in left}
    # The chain leaves tied best tokens, and a greedy request must not draw among them.
    if is_greedy(settings):
        engine["temperature"] = 0.0
    return _Division(left, engine), start < end


def _in_order(steps: Sequence[Step], order: tuple[str, ...]) -> bool:
    ours = [step.name for step in steps]
    theirs = [name for name in order if name in ours]
    return _with_top_k_first(ours) == _with_top_k_first(theirs)


def _with_top_k_first(names: list[str]) -> str:
    """Next to each other, top-k and min-p give the same result in either order."""
    return " ".join(names).replace("min_p top_k", "top_k min_p")
