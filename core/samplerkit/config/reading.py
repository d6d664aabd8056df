"""From fields as clients write them to a layer of settings, and from several layers to one."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from samplerkit.config.fields import Layer, check, every_setting, settings_of, settle
from samplerkit.config.foreign_fields import LACKING
from samplerkit.config.order import order_names, steps_named
from samplerkit.errors import SettingsError, SettingsWarning, shown, unknown_name
from samplerkit.steps.registry import Registry, registry
from samplerkit.steps.reserved import UNRELATED

# Fields that only stand for settings, each with a setting of the same type.
_INDIRECT = {"dynatemp": "ignore_prompt", "do_sample": "ignore_prompt", "dynatemp_range": "top_a"}
_STATIC_TEMPERATURE = {"dynatemp_low": 0.0, "dynatemp_high": 0.0, "dynatemp_range": 0.0}
# The keys of DeepSeek-OCR's processor. Without the first, the others may be another plugin's.
_NGRAM_KEYS = {
    "ngram_size": "no_repeat_ngram_size",
    "window_size": "no_repeat_ngram_range",
    "whitelist_token_ids": "no_repeat_ngram_exempt_ids",
}
_NGRAM_WINDOW, _IMPLIES_WINDOW = 100, "implies a window"
# An unknown field that starts like this is a misspelt setting, and not some other plugin's.
_OUR_PREFIXES = ("dry_", "xtc_", "mirostat_", "dynatemp_", "loop_g", "loop_t")
_SILLYTAVERN_ORDER = [
    *("dry", "penalties", "no_repeat_ngram", "temperature", "top_n_sigma", "top_k", "top_p"),
    *("top_a", "min_p", "tfs", "eta", "epsilon", "typical", "smoothing", "xtc"),
]


@dataclass
class Reading:
    layer: Layer = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return [f"{name} has no effect: samplerkit lacks that sampler" for name in self.lacking]

    def warn(self) -> None:
        for message in self.warnings:
            warnings.warn(message, SettingsWarning, stacklevel=3)


def is_setting(key: object) -> bool:
    return _normal(key) in _names(registry())


def settings_in(fields: Mapping[Any, Any]) -> dict[Any, Any]:
    """The fields that `read` takes for settings, with those that are one only beside another."""
    names = _names_among(map(_normal, fields))
    return {key: value for key, value in fields.items() if _normal(key) in names}


def setting_named(key: object) -> str | None:
    return _names(registry()).get(_normal(key)) or _NGRAM_KEYS.get(_normal(key))


def unknown_field(key: str, known: Iterable[str], kind: str = "setting") -> SettingsError:
    if key in _NGRAM_KEYS:
        return SettingsError(f"{key} counts only beside ngram_size; or use {_NGRAM_KEYS[key]}")
    return SettingsError(unknown_name(key, known, kind))


def read(fields: Mapping[str, Any]) -> Reading:
    """Sort the fields, and check the settings among them. A null counts as not sent."""
    if not isinstance(fields, Mapping):
        raise SettingsError(f"settings should be a mapping of names to values; got {shown(fields)}")
    sent = [(_normal(key), value) for key, value in fields.items() if value is not None]
    # A SillyTavern preset has one order per back end, and this one names the most steps.
    if any(key == "sampler_priority" and value not in ("", []) for key, value in sent):
        sent = [(key, value) for key, value in sent if key != "samplers"]
    elif any(key == "samplers" for key, _ in sent):
        sent = [(key, value) for key, value in sent if key != "sampler_priority"]

    # SillyTavern sends no order until its user has changed the one that it shows.
    if ("api_type", "aphrodite") in sent and all(setting_named(k) != "order" for k, _ in sent):
        sent.append(("order", _SILLYTAVERN_ORDER))

    reading, sent_as, names = Reading(), dict[str, str](), _names_among(key for key, _ in sent)
    for key, value in sent:
        if name := names.get(key):
            value = _checked(name, key, value, reading)
            if name in sent_as and not _same(reading.layer[name], value):
                raise SettingsError(f"{sent_as[name]} and {key} are one setting, but they differ")
            reading.layer[name], sent_as[name] = value, key
        elif key in LACKING:
            if value not in ("", "[]", []) and _as_number(value) not in LACKING[key]:
                reading.lacking.append(key)
        elif key not in UNRELATED:
            reading.unknown.append(key)
    if names.get("ngram_size") == _NGRAM_KEYS["ngram_size"]:
        # The window that goes with it is left to `merge`, since another layer may give one.
        reading.layer = {
            "no_repeat_ngram_ignore_prompt": True,
            _IMPLIES_WINDOW: True,
        } | reading.layer
    _settle_temperature(reading.layer)
    return reading


def read_shared(fields: Mapping[str, Any]) -> Reading:
    """For fields that others read too, such as a request's. Only a misspelt one is refused."""
    reading = read(fields)
    for name in reading.unknown:
        if name.startswith(_OUR_PREFIXES):
            raise unknown_field(name, every_setting())
    return reading


def overlay(*layers: Layer) -> Layer:
    """One layer that stands for these. A later one wins."""
    merged: Layer = {}
    for layer in layers:
        # A temperature would do nothing under an earlier layer's dynamic one.
        mentions_dynamic = any(name.startswith("dynatemp") for name in layer)
        if ("temperature" in layer and not mentions_dynamic) or "dynatemp_range" in layer:
            merged = {name: merged[name] for name in merged.keys() - _STATIC_TEMPERATURE.keys()}
        elif "dynatemp_high" in layer:
            merged.pop("dynatemp_range", None)
        if "dry_whole_words" in layer:
            merged.pop("dry_whole_words_optional", None)
        merged.update(layer)
    return merged


def merge(*layers: Layer) -> Layer:
    """The values that the layers add up to, for `Settings` to hold."""
    merged = overlay(*layers)
    merged.pop("dynatemp", None)
    if merged.pop(_IMPLIES_WINDOW, False):
        merged.setdefault("no_repeat_ngram_range", _NGRAM_WINDOW)
    # SillyTavern sends the bounds, and beside them a range that it derives from them.
    if (spread := merged.pop("dynatemp_range", 0)) and not merged.get("dynatemp_high"):
        middle = merged.get("temperature", 1.0)
        merged["dynatemp_low"] = merged.get("dynatemp_low") or max(middle - spread, 0.0)
        merged["dynatemp_high"] = check("dynatemp_high", middle + spread)
    if not merged.pop("do_sample", True) and _is_greedy(merged):
        # Before the temperature, a cut could take the best token. After it, a penalty is too late.
        steps = registry().by_name
        order = tuple(
            name for name in merged.get("order", ()) if name in steps and steps[name].reads_history
        )
        merged |= {"order": order, "temperature_last": False}
    return settle(merged)


def as_written(layer: Layer) -> Layer:
    """The fields that `read` would turn into this layer."""
    names = {"no_repeat_ngram_size": "ngram_size"} if _IMPLIES_WINDOW in layer else {}
    return {names.get(name, name): layer[name] for name in layer if name != _IMPLIES_WINDOW}


def _is_greedy(merged: Layer) -> bool:
    """A later layer may have given a temperature."""
    return merged.get("temperature") == 0 and not merged.get("dynatemp_high")


def _names_among(keys: Iterable[str]) -> dict[str, str]:
    """Another package's step keeps a name of `_NGRAM_KEYS` that it has taken."""
    names = _names(registry())
    return _NGRAM_KEYS | names if "ngram_size" in keys and "ngram_size" not in names else names


@cache
def _names(known: Registry) -> dict[str, str]:
    """Each name that a field may have, and the one that it means."""
    settings = settings_of(known.steps)
    aliases = {alias: name for name, setting in settings.items() for alias in setting.aliases}
    own = {name: name for name in [*settings, *_INDIRECT]}
    return own | aliases | {"dynamic_temperature": "dynatemp"}


def _checked(name: str, key: str, value: Any, reading: Reading) -> Any:
    if name == "dynatemp_range" and (_as_number(value) or 0) < 0:
        # SillyTavern derives it from the two bounds, and its user sees only those.
        return SettingsError(
            "the minimum temperature is above the maximum one (dynatemp_range is negative)"
        )
    if name in _INDIRECT:
        try:
            return check(_INDIRECT[name], value)
        except SettingsError as error:
            raise SettingsError(str(error).replace(_INDIRECT[name], key, 1)) from None
    if name == "mirostat_mode" and _as_number(value) == 1:
        reading.lacking.append(f"{key} 1")
        return 0
    if name == "order" != key:
        # Another program's order may name any step of that program.
        try:
            names = order_names(value)
        except ValueError as error:
            raise SettingsError(f"{key} {error}; got {shown(value)}") from None
        value = [step for step in names if steps_named(step) is not None]
        if names and not value:
            raise SettingsError(f"{key} names no step that samplerkit knows; got {shown(names)}")
        if others := [step for step in names if steps_named(step) is None]:
            reading.lacking.append(f"a step in {key} ({shown(others)})")
    return check(name, value, key)


def _settle_temperature(layer: Layer) -> None:
    if not layer.pop("do_sample", True):
        # It stays, since the order that it has to undo may come from another layer.
        layer.update(do_sample=False, temperature=0.0, dynatemp=False)
    # Presets keep the bounds while their switch is off.
    if not layer.get("dynatemp", True):
        layer.update(_STATIC_TEMPERATURE)
        layer.pop("dynatemp_exponent", None)
    if isinstance(error := layer.get("dynatemp_range"), SettingsError):
        raise error


def _normal(key: object) -> str:
    return key.strip().lower() if isinstance(key, str) else shown(key)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, abs_tol=1e-9)
    both_invalid = isinstance(one, SettingsError) and isinstance(other, SettingsError)
    return both_invalid or bool(one == other)


def _as_number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
