"""Presets for KoboldCpp, from Kobold Lite or from SillyTavern's KoboldAI Classic page."""

from typing import Any

from pydantic import TypeAdapter

from samplerkit.config.presets.bans import ban_eos
from samplerkit.config.presets.draft import Draft
from samplerkit.errors import SettingsError, shown
from samplerkit.steps.values import items

# What each number in `sampler_order` runs.
_STEPS = {
    0: ("top_k",),
    1: ("top_a",),
    2: ("top_p", "min_p"),
    3: ("tfs",),
    4: ("typical",),
    5: ("temperature", "smoothing", "top_n_sigma"),
    6: ("penalties",),
}
_DEFAULT_ORDER = [6, 0, 1, 3, 4, 2, 5]
_CUTS = ("top_k", "top_a", "top_p", "min_p", "tfs", "typical", "top_n_sigma", "xtc")
_OTHER_ORDERS = ("order", "sampler_priority", "samplers", "temperature_last")
_NUMBERS = TypeAdapter(list[int])


def recognises(draft: Draft) -> bool:
    is_lites = {"preset", "description", "temp"} <= draft.names
    has_order = draft.is_set("sampler_order")
    return (has_order or is_lites) and not any(map(draft.is_set, _OTHER_ORDERS))


def read(draft: Draft) -> None:
    draft.take("description")
    if others := [name for name in _OTHER_ORDERS if draft.take(name)]:
        draft.notes.append(f"Kobold does not have these, so they are skipped: {', '.join(others)}")
    # Kobold's own files are all JSON.
    if draft.path.suffix.lower() == ".json" and draft.take("preset") is not None:
        draft.notes.append("In this format, preset is a title and extends nothing")
    ban_eos(draft, "use_default_badwordsids", draft.take("use_default_badwordsids"))
    numbers = draft.take("sampler_order") or _DEFAULT_ORDER
    draft.read_settings()
    if not draft.layer:
        return

    if "mirostat" in draft.running():
        numbers = _DEFAULT_ORDER
        if skipped := draft.turn_off(_CUTS):
            draft.notes.append(f"Kobold skips these under mirostat: {', '.join(skipped)}")
    if (order := order_of(numbers)) is None:
        raise SettingsError(
            f"sampler_order should be a list of numbers from 0 to 6; got {shown(numbers)}"
        )
    draft.layer["order"] = order
    # Orders from before the penalties had a number lack the 6.
    unnamed = {step for number in range(6) for step in _STEPS[number]} - set(order)
    draft.ineffective += [f"{it}, which sampler_order leaves out" for it in draft.turn_off(unnamed)]
    if "penalties" in draft.running() and draft.layer.get("penalty_range") == 0:
        draft.notes.append("A penalty range of 0 is the whole history here, and 1 token in Kobold")


def order_of(sampler_order: Any) -> tuple[str, ...] | None:
    """None if the value is no such order."""
    try:
        numbers = _NUMBERS.validate_python(items(sampler_order, 64))
        named = [step for number in numbers for step in _STEPS[number]]
    except (ValueError, KeyError):
        return None
    first = ["dry"] if "penalties" in named else ["dry", "penalties"]
    return tuple(dict.fromkeys([*first, *named, "xtc"]))
