"""What fields are called: each spelling of a setting, and keys in any letter case."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from samplerkit.config.fields import every_setting
from samplerkit.config.parts import PART_SETTINGS
from samplerkit.errors import SettingsError, shown, unknown_name
from samplerkit.steps.registry import Registry, registry

# Fields that say something about a setting without being one, each with that setting.
# `quirks.py` gives them their meaning.
SHORTHANDS = {
    "do_sample": "temperature",
    "dynatemp": "dynatemp_high",
    "dynatemp_range": "dynatemp_high",
    "banned_tokens": "banned_strings",
    "loop_detect_window": "loop_guard",
    "loop_detect_error": "loop_finish",
    "reasoning_budget_end_tags": "thinking_end",
}
# Budgets within objects whose other fields are the engine's.
NESTED_BUDGETS = {
    "reasoning": ("max_tokens",),  # TabbyAPI
    "nvext": ("max_thinking_tokens",),  # NIM
    "thinking": ("budget_tokens", "token_budget"),  # Anthropic and Cohere
}
_BUDGETS = [
    *("reasoning_budget_tokens", "thinking_budget_tokens", "reasoning_budget", "thinking_budget"),
    *(f"{outer}.{inner}" for outer, inners in NESTED_BUDGETS.items() for inner in inners),
]
_OTHER_SPELLINGS = {
    "dynamic_temperature": "dynatemp",
    "temp_exponent": "dynatemp_exponent",
    **dict.fromkeys(_BUDGETS, "thinking_token_budget"),
    "reasoning_budget_message": "thinking_message",
    "reasoning_budget_start_tag": "thinking_start",
    "reasoning_start_token": "thinking_start",
    "reasoning_budget_end_tag": "thinking_end",
    "reasoning_end_token": "thinking_end",
}
# The keys of DeepSeek-OCR's processor. Without the first, the others may be another plugin's.
_OCR_KEYS = {
    "ngram_size": "no_repeat_ngram_size",
    "window_size": "no_repeat_ngram_range",
    "whitelist_token_ids": "no_repeat_ngram_exempt_ids",
}
# It names a file, so only a preset or a policy may have it.
PHRASE_FILE = "banned_strings_file"


def normal(key: object) -> str:
    """The form in which keys are compared."""
    return key.strip().lower() if isinstance(key, str) else shown(key)


def as_mapping(fields: Any) -> Mapping[Any, Any]:
    if not isinstance(fields, Mapping):
        raise SettingsError(f"settings should be a mapping of names to values; got {shown(fields)}")
    return fields


def keyed(fields: Any) -> dict[str, Any]:
    """A copy with normal keys. Where two keys become one, they must have the same value."""
    copy: dict[str, Any] = {}
    for key, value in as_mapping(fields).items():
        name = normal(key)
        if copy.get(name) is None:
            copy[name] = value
        elif value is not None and value != copy[name]:
            raise given_twice(name)
    return copy


def given_twice(key: str) -> SettingsError:
    return SettingsError(f"the key {shown(key)} is given twice")


def spellings(beside: Iterable[str] = ()) -> Mapping[str, str]:
    """Each name that a field may have beside these keys, with the setting or shorthand it means."""
    return _spellings(registry(), "ngram_size" in beside)


def is_setting(key: object) -> bool:
    return normal(key) in spellings()


def settings_in(fields: Mapping[Any, Any]) -> dict[Any, Any]:
    """The fields that are read as settings, with those that are one only beside another."""
    keys = [normal(key) for key in fields]
    ours = spellings(beside=keys)
    return {key: fields[key] for key, name in zip(fields, keys, strict=True) if name in ours}


def setting_named(key: str) -> str | None:
    """What a key means, whatever stands beside it."""
    return spellings(beside=["ngram_size"]).get(normal(key))


def unknown_field(key: str, known: Iterable[str], kind: str = "setting") -> SettingsError:
    part, dot, inner = key.partition(".")
    if dot and part in PART_SETTINGS and not is_setting(inner):
        return SettingsError(f"{part}: {unknown_field(inner[:64], spellings(), kind)}")
    if key in _OCR_KEYS:
        return SettingsError(f"{key} counts only beside ngram_size; or use {_OCR_KEYS[key]}")
    if key == PHRASE_FILE:
        return SettingsError(f"{key} can only be in a preset or a policy; use banned_strings")
    return SettingsError(unknown_name(key, known, kind))


@cache
def _spellings(known: Registry, with_ocr_keys: bool) -> dict[str, str]:
    """`known` is the cache's key: the settings are those of the current registry."""
    names = _OTHER_SPELLINGS | {name: name for name in SHORTHANDS}
    for name, setting in every_setting().items():
        names |= dict.fromkeys([name, *setting.aliases], name)
    # Another package's step keeps any of these names that it has taken.
    if with_ocr_keys and "ngram_size" not in names:
        return _OCR_KEYS | names
    return names
