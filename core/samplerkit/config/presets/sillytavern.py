"""SillyTavern's text completion presets, alone or inside a master import file."""

from typing import Any

from samplerkit.config.names import is_setting
from samplerkit.config.order import order_names, steps_named
from samplerkit.config.presets import kobold
from samplerkit.config.presets.draft import Draft

# Kobold's presets have `temp` too, but none of these.
_MARKS = {
    *("sampler_priority", "samplers", "samplers_priorities", "temperature_last", "dynatemp"),
    *("grammar_string", "encoder_rep_pen", "freq_pen", "presence_pen"),
}
_IN_EVERY_SAVED_PRESET = {"temp", "top_k", "top_p", "rep_pen"}


def recognises(draft: Draft) -> bool:
    return "temp" in draft.names and bool(_MARKS & draft.names)


def unwrap_master(draft: Draft) -> bool:
    """If this is a master import file, keep only its section of sampler settings."""
    if not isinstance(draft.get("preset"), dict) or any(map(is_setting, draft.names)):
        return False
    draft.replace_fields(draft.get("preset"))
    draft.notes.append("Of a master import file, only the section preset is read")
    return True


def read(draft: Draft) -> None:
    if draft.names >= _IN_EVERY_SAVED_PRESET and draft.take("preset") is not None:
        draft.notes.append("In this format, preset is a title and extends nothing")
    kobolds = draft.take("sampler_order")
    draft.read_settings()
    draft.complete_bounds(0.0, 2.0)

    # It keeps an order for each back end. Only two of those back ends have `temperature_last`.
    last = draft.layer.get("temperature_last", False)
    orders = {
        "llama.cpp (samplers)": (_order_of(draft.get("samplers")), False),
        "KoboldCpp (sampler_order)": (kobolds and kobold.order_of(kobolds), False),
        "Aphrodite (samplers_priorities)": (_order_of(draft.get("samplers_priorities")), last),
    }
    for back_end, (order, last) in orders.items():
        other = draft.running(order=order, temperature_last=last) if order else None
        if other is not None and other != draft.running():
            draft.notes.append(f"Its order for {back_end} differs: {', '.join(other)}")


def _order_of(names: Any) -> tuple[str, ...]:
    try:
        return tuple(step for name in order_names(names) for step in steps_named(name) or ())
    except ValueError:
        return ()
