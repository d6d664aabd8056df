"""A policy's `force` and `limits`, applied to one request's values in each part of its reply."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from samplerkit.config.fields import (
    Layer,
    check,
    default_values,
    feature_of,
    is_in_use,
    with_defaults,
)
from samplerkit.config.layers import Parts, in_parts, merge, overlay, resolve_parts
from samplerkit.config.parts import has_parts
from samplerkit.config.policy import BUDGETS, Profile
from samplerkit.config.reading import Reading
from samplerkit.errors import SettingsError
from samplerkit.reply.settings import MARKERS
from samplerkit.steps import Step
from samplerkit.steps.builtin.temperature import STEP as TEMPERATURE
from samplerkit.steps.builtin.temperature import is_dynamic
from samplerkit.steps.registry import registry

# The most room that a request may give a forced guard, unless the policy has limits for that.
MOST_GUARD_ROOM = 16_384

_GUARD_ROOM = ("loop_tokens", "loop_data_tokens")
_DYNAMIC_BOUNDS = ("dynatemp_low", "dynatemp_high")
# In other counts, such as top_k, 0 stands for no bound at all.
_ZERO_IS_LEAST = ("thinking_token_budget", "answer_tokens")


class Ruling(NamedTuple):
    values: Layer
    # The most that a budget may be which nobody has set.
    ceilings: dict[str, int]
    # The fields that did not keep the value which they would have had.
    forced: tuple[str, ...]


def rule(defaults: Layer, sent: Reading, rules: tuple[Profile, ...]) -> Ruling:
    """`rules` go from weakest to strongest."""
    rules = tuple(profile for profile in rules if profile.force or profile.limits)
    if not rules:
        return Ruling(sent.merged(over=defaults), {}, ())

    # With markers of its own, a request could step out of a rule for a thought or a call.
    needs_markers = any(has_parts(it.force) or "thinking_token_budget" in it.limits for it in rules)
    fixed = MARKERS if needs_markers else ()
    written = overlay(defaults, sent.layer, *(profile.force for profile in rules))
    if not (has_parts(written) or has_parts(sent.layer)):
        return _rule_in_one_part(defaults, sent, rules, fixed)

    rulings: list[Ruling] = []

    def values_in(parts: Parts) -> Layer:
        there = tuple(replace(it, force=in_parts(it.force, parts)) for it in rules)
        ruling = _rule_in_one_part(in_parts(defaults, parts), sent.in_parts(parts), there, fixed)
        rulings.append(ruling)
        return ruling.values

    values = resolve_parts(written, values_in)
    forced = dict.fromkeys(name for ruling in rulings for name in ruling.forced)
    return Ruling(values, rulings[0].ceilings, tuple(forced))


def _rule_in_one_part(
    defaults: Layer, sent: Reading, rules: tuple[Profile, ...], also_fixed: Collection[str]
) -> Ruling:
    force = overlay(*(profile.force for profile in rules))
    fixed = _fixed_by(force).union(also_fixed) if sent.layer or sent.out_of_range else set()
    granted = sent.without(fixed)
    for name in _GUARD_ROOM:
        if name in sent.layer and name in fixed and name not in force:
            usual = defaults.get(name, default_values()[name])
            if (room := _guard_room(name, sent.layer[name], rules)) > usual:
                granted.layer[name] = room

    values = merge(defaults, granted.layer, force)
    granted.refuse_what_is_used(values)
    if "do_sample" not in force:
        # A weaker layer's `do_sample` does not undo a forced order.
        values |= {name: force[name] for name in ("order", "temperature_last") if name in force}

    whole = with_defaults(values)
    overruled = [
        name
        for name, value in sent.layer.items()
        if name in fixed and getattr(whole, name, value) != value
    ]
    overruled += [name for name in sent.out_of_range if name in fixed]
    ceilings, moved = _apply_limits(values, granted.layer, rules)
    return Ruling(values, ceilings, tuple(dict.fromkeys(overruled + moved)))


def _guard_room(name: str, wanted: int, rules: tuple[Profile, ...]) -> int:
    is_limited = any(name in profile.limits for profile in rules)
    return wanted if is_limited else min(wanted, MOST_GUARD_ROOM)


def _fixed_by(force: Layer) -> set[str]:
    """What is forced on keeps all its settings, and those that could weaken it."""
    fixed = set(force)
    if force.keys() & {*TEMPERATURE.switches, "dynatemp_range"}:
        fixed |= {*TEMPERATURE.fields, "dynatemp", "dynatemp_range"}
    forced = with_defaults(force)
    for feature in {feature_of(name) for name in force}:
        if feature is not None and feature.is_active(forced):
            fixed.update(feature.fields)
            fixed.update(_weakening(feature) if isinstance(feature, Step) else MARKERS)
    return fixed


def _weakening(step: Step) -> list[str]:
    """The settings, other than its own, with which a request could weaken a step."""
    names = []
    if step.reads_history:
        names.append("ignore_prompt")
    elif not step.moves_with_temperature:
        names.append("min_keep")
    if step.stateful:
        # Only one step can be last.
        names += [name for other in registry().steps if other.stateful for name in other.switches]
    return names


def _apply_limits(
    values: Layer, sent: Layer, rules: tuple[Profile, ...]
) -> tuple[dict[str, int], list[str]]:
    """Refuse what was sent outside a limit, and move what was not sent into it.

    Returns the ceilings, and the names of the values that it has moved.
    """
    ceilings: dict[str, int] = {}
    moved = []
    for strength, profile in enumerate(rules):
        # A limit gives way only to what is forced beside it, or by a stronger rule.
        exempt = {name for stronger in rules[strength:] for name in stronger.force}
        for limited, (low, high) in profile.limits.items():
            for name in _covered(limited, values):
                value = values.get(name, default_values().get(name))
                if value is None:
                    ceilings[name] = min(int(high), ceilings.get(name, int(high)))
                elif not low <= value <= high and name not in exempt:
                    if name in sent or (name in _DYNAMIC_BOUNDS and sent.get("dynatemp_range")):
                        label = name if name == limited else f"a dynamic {limited}"
                        bounds = f"from {low:g} to {high:g} on this server"
                        raise SettingsError(f"{label} should be {bounds}; got {value:g}")
                    values[name] = _nearest(name, value, low, high)
                    moved.append(name)
    return ceilings, moved


def _covered(name: str, values: Layer) -> tuple[str, ...]:
    """The values that a limit on this name bounds. A setting that is not in use has no limit."""
    whole = with_defaults(values)
    if name == "temperature" and is_dynamic(whole):
        return _DYNAMIC_BOUNDS
    return (name,) if is_in_use(name, whole) else ()


def _nearest(name: str, value: float, low: float, high: float) -> Any:
    is_unbounded = type(value) is int and value == 0 and name not in _ZERO_IS_LEAST
    nearest = type(value)(high if is_unbounded else min(max(value, low), high))
    return nearest if name in BUDGETS else check(name, nearest)
