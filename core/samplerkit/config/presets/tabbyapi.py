"""TabbyAPI's sampler overrides, where each setting has an `override` and may have `force`."""

from typing import Any

from samplerkit.config.bans import read_switch
from samplerkit.config.names import PHRASE_FILE, keyed, normal, setting_named
from samplerkit.config.places import errors_in
from samplerkit.config.presets.draft import Draft
from samplerkit.config.reading import read as read_fields

_NAMES = {
    "cfg_scale": "guidance_scale",
    "banned_tokens": "custom_token_bans",
}
_BANS = ("custom_token_bans", "ban_eos_token", PHRASE_FILE)
_OFF_WHEN_EMPTY = ("token_healing", "allowed_tokens", "regex_pattern", "loop_detect_error")
_BOUNDS = {"dynatemp_low", "dynatemp_high"}


def recognises(draft: Draft) -> bool:
    entries = (draft.get(name) for name in draft.names)
    return any(isinstance(entry, dict) and "override" in map(normal, entry) for entry in entries)


def read(draft: Draft) -> None:
    forced = {}
    for key, entry in draft.take_all().items():
        name, parts = _NAMES.get(key, key), _parts(key, entry)
        if not isinstance(entry, dict):
            draft.put(name, entry)
            continue
        value = parts.pop("override", None)
        force, additive = (_switch(key, parts, part) for part in ("force", "additive"))
        draft.unknown += [f"{key}.{part}" for part in parts]
        # No breakers means its default ones.
        if value is None or (not value and name in (*_OFF_WHEN_EMPTY, "dry_sequence_breakers")):
            continue
        draft.put(name, value)
        if force and (setting_named(name) or name == "max_tokens"):
            forced[name] = value
        elif value and (additive or (force and name in _BANS)):
            part = "force" if force else "additive"
            draft.ineffective.append(f"{key}.{part}: a request's own value replaces this one")
    draft.read_settings()
    # `window_size` is a setting only beside `ngram_size`, which need not be forced with it.
    named = {*read_fields(forced).layer, *filter(None, map(setting_named, forced))}
    draft.forced = named.intersection(draft.layer)
    if "max_tokens" in forced:
        draft.forced.add("max_tokens")

    layer = draft.layer
    if layer.get("adaptive_target") == 1:
        layer["adaptive_target"] = 0.0
    if layer.get("mirostat_mode"):
        layer.setdefault("mirostat_tau", 1.5)
        layer.setdefault("mirostat_eta", 0.3)
    if _BOUNDS & layer.keys():
        low, high = layer.setdefault("dynatemp_low", 1.0), layer.setdefault("dynatemp_high", 1.0)
        if low >= high:
            layer |= dict.fromkeys(_BOUNDS, 0.0)
    if _BOUNDS & draft.forced:
        draft.forced |= _BOUNDS


def _parts(key: str, entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict):
        return {}
    with errors_in(key):
        return keyed(entry)


def _switch(key: str, parts: dict[str, Any], part: str) -> bool:
    return read_switch(f"{key}.{part}", parts.pop(part, None))
