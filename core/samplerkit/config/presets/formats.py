"""Which program's file this is, and the reading of one file in that format."""

import re
from collections.abc import Callable
from typing import NamedTuple

from samplerkit.config.presets import generation_config, kobold, sillytavern, tabbyapi, webui
from samplerkit.config.presets.draft import Draft
from samplerkit.config.presets.request_fields import read_request_fields
from samplerkit.errors import SettingsError, shown, unknown_name

OURS = "samplerkit"
_MACRO = re.compile(r"\{\{.+\}\}")


class Format(NamedTuple):
    recognises: Callable[[Draft], bool]
    read: Callable[[Draft], None]


# The first that recognises a file reads it.
FORMATS = {
    "transformers": Format(generation_config.recognises, generation_config.read),
    "tabbyapi": Format(tabbyapi.recognises, tabbyapi.read),
    "sillytavern": Format(sillytavern.recognises, sillytavern.read),
    "kobold": Format(kobold.recognises, kobold.read),
    "text-generation-webui": Format(webui.recognises, webui.read),
    OURS: Format(lambda _: True, Draft.read_settings),
}


def format_named(name: str) -> str:
    if name.lower() not in FORMATS:
        raise SettingsError(unknown_name(name.lower(), FORMATS, "format"))
    return name.lower()


def read_as(draft: Draft, format: str | None) -> str:
    """Fill the draft. Returns the format, which is told from the file if none is given."""
    is_master = sillytavern.unwrap_master(draft)
    found = (name for name, it in FORMATS.items() if it.recognises(draft))
    chosen = format or ("sillytavern" if is_master else next(found))
    FORMATS[chosen].read(draft)
    if chosen == OURS and format is None and draft.is_yaml:
        webui.note_other_meaning(draft)
    read_request_fields(draft)
    _report_unused(draft)
    return chosen


def _report_unused(draft: Draft) -> None:
    if draft.is_set("sampler_order"):
        draft.ineffective.append("sampler_order, which is read only with --format kobold")
    if draft.is_set("samplers") and not draft.is_set("sampler_priority"):
        order = draft.layer.get("order", ())
        if unnamed := ", ".join(step for step in draft.running() if step not in order):
            draft.notes.append(f"These run, though samplers leaves them out: {unnamed}")
    breakers = draft.layer.get("dry_sequence_breakers")
    if breakers and draft.layer.get("dry_multiplier") != 0:
        for breaker in filter(_MACRO.search, breakers):
            draft.ineffective.append(f"the macro in the breaker {shown(breaker)}: it stays as text")
