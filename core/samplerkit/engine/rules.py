"""A policy's `force` and `limits`, applied to one request's values."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from samplerkit.config.fields import Layer, check, default_values, feature_of
from samplerkit.config.policy import BUDGETS, Profile
from samplerkit.config.reading import merge, overlay
from samplerkit.errors import SettingsError
from samplerkit.reply.settings import MARKERS, active_features
from samplerkit.steps.builtin.temperature import is_dynamic
from samplerkit.steps.registry import registry

_DYNAMIC_BOUNDS = ("dynatemp_low", "dynatemp_high")


class Ruling(NamedTuple):
    values: Layer
    # The most that a budget may be which nobody has set.
    ceilings: dict[str, int]
    # The fields that did not keep the value which they would have had.
    forced: tuple[str, ...]


def rule(defaults: Layer, sent: Layer, rules: tuple[Profile, ...]) -> Ruling:
    force = overlay(*(profile.force for profile in rules))
    fixed = _fixed_by(force)
    asked, sent = sent, {name: value for name, value in sent.items() if name not in fixed}
    values = merge(defaults, sent, force)
    if "do_sample" not in force:
        # A weaker layer's `do_sample` does not undo a forced order.
        values |= {name: force[name] for name in ("order", "temperature_last") if name in force}
    whole = default_values() | values
    forced = [
        name for name in asked if name in fixed and name in whole and asked[name] != whole[name]
    ]

    ceilings: dict[str, int] = {}
    limits = ((at, *limit) for at, profile in enumerate(rules) for limit in profile.limits.items())
    for at, name, (low, high) in limits:
        # A limit gives way only to what is forced beside it, or by a stronger rule.
        exempt = {name for profile in rules[at:] for name in profile.force}
        for covered in _covered(name, values):
            value = (default_values() | values).get(covered)
            if value is None:
                ceilings[name] = min(int(high), ceilings.get(name, int(high)))
            elif not low <= value <= high and covered not in exempt:
                if covered in sent or (covered in _DYNAMIC_BOUNDS and sent.get("dynatemp_range")):
                    label = name if covered == name else f"a dynamic {name}"
                    raise SettingsError(
                        f"{label} should be from {low:g} to {high:g} on this server; got {value:g}"
                    )
                # A limit must hold for a request that leaves the setting out, too.
                values[covered] = _nearest(covered, value, low, high)
                forced.append(covered)
    return Ruling(values, ceilings, tuple(dict.fromkeys(forced)))


def _nearest(name: str, value: float, low: float, high: float) -> Any:
    # As a count, 0 stands for no bound at all: top_k 1 would be the farthest from it.
    is_unbounded = type(value) is int and value == 0
    nearest = type(value)(high if is_unbounded else min(max(value, low), high))
    if name not in BUDGETS and isinstance(error := check(name, nearest), SettingsError):
        raise error
    return nearest


def _fixed_by(force: Layer) -> set[str]:
    """A step that is forced on keeps all its settings, and those that could weaken it."""
    fixed = set(force)
    if not force:
        return fixed
    forced = SimpleNamespace(**default_values() | merge(force))
    for feature in active_features(forced):
        fixed |= {*feature.fields, *MARKERS}
    for step in registry().steps:
        if step.name == "temperature" and force.keys() & {*step.switches, "dynatemp_range"}:
            fixed |= {*step.fields, "dynatemp", "dynatemp_range"}
        elif step.is_active(forced):
            fixed |= {*step.fields, *(["ignore_prompt"] if step.reads_history else [])}
            is_cut = not (step.reads_history or step.moves_with_temperature)
            fixed |= {"min_keep"} if is_cut else set()
            # Only one step can be last.
            others = [other for other in registry().steps if other.stateful and step.stateful]
            fixed |= {name for other in others for name in other.switches}
    return fixed


def _covered(name: str, values: Layer) -> tuple[str, ...]:
    """The values that a limit on this name bounds. A setting that is not in use has no limit."""
    if name in BUDGETS:
        return (name,)
    whole = SimpleNamespace(**default_values() | values)
    if name == "temperature" and is_dynamic(whole):
        return _DYNAMIC_BOUNDS
    step = feature_of(name)
    return () if step and name in step.tuning and not step.uses_tuning(whole) else (name,)
