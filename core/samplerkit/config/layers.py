"""From several layers of settings, such as a policy's, a preset's and a request's, to one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from samplerkit.config.fields import Layer, check, check_together, default_values, with_defaults
from samplerkit.config.parts import (
    PART_SETTINGS,
    REPLACING,
    PartValues,
    has_parts,
    part_settings,
    without_parts,
)
from samplerkit.config.places import errors_in
from samplerkit.steps.builtin.temperature import is_greedy
from samplerkit.steps.registry import registry

# Besides settings, a layer may hold four hints, whose meaning depends on the other layers:
# `do_sample`, `dynatemp`, `dynatemp_range` and this one. `merge` spells them out.
DEFAULT_NGRAM_RANGE = "default_ngram_range"
DYNAMIC_TEMPERATURE = ("dynatemp_low", "dynatemp_high", "dynatemp_range")


# The names of the settings that replace the request's own in one part: none, or one of `REPLACING`.
Parts = tuple[str, ...]


def overlay(*layers: Layer) -> Layer:
    """One layer that stands for these. In each part of a reply, a later one wins."""
    merged: Layer = {}
    for layer in filter(None, layers):
        if not merged:
            merged.update(layer)
            continue
        parts = _overlaid_parts(merged, layer) if has_parts(merged) else {}
        merged = _without(merged, _undone_by(layer)) | layer | parts
    return merged


def merge(*layers: Layer) -> Layer:
    """The values that the layers add up to, for `Settings` to hold."""
    written = overlay(*layers)
    if not written:
        return written
    if has_parts(written):
        return resolve_parts(written, lambda parts: _spelt_out(in_parts(written, parts)))
    return _spelt_out(written)


def in_parts(layer: Layer, parts: Parts) -> Layer:
    """The layer as it holds where these replace its own settings."""
    return overlay(without_parts(layer), *(dict(layer.get(name, {})) for name in parts))


def resolve_parts(written: Layer, values_in: Callable[[Parts], Layer]) -> Layer:
    """From all the values that hold in each part, to the ones that each has to replace.

    A part keeps the settings that `written` gives it, even where they make no difference.
    """
    values = values_in(())
    for part, parts in REPLACING.items():
        name = parts[-1]
        with errors_in(name):
            wanted = values_in(parts)
        inherited = default_values() | part_settings(values, part)
        whole = default_values() | wanted
        own = {key: whole[key] for key in whole if whole[key] != inherited.get(key)}
        own |= {key: wanted[key] for key in written.get(name, {}) if key in wanted}
        # Or they would be undone when these values are read again.
        own |= {key: wanted[key] for key in _undone_by(own) if key in wanted}
        if own:
            values[name] = PartValues(own)
    return values


def as_written(layer: Layer) -> Layer:
    """The fields that would be read as this layer."""
    fields = {
        name: as_written(dict(value)) if name in PART_SETTINGS else value
        for name, value in layer.items()
    }
    if fields.pop(DEFAULT_NGRAM_RANGE, None) and "no_repeat_ngram_size" in fields:
        fields["ngram_size"] = fields.pop("no_repeat_ngram_size")
    return fields


def _overlaid_parts(weaker: Layer, stronger: Layer) -> Layer:
    """A weaker layer's setting for a part gives way to whatever the stronger one has there."""
    overlaid = {}
    for *wider, name in REPLACING.values():
        if name in weaker:
            beating = in_parts(stronger, tuple(wider))
            kept = _without(weaker[name], [*beating, *_undone_by(beating)])
            # What is kept must not undo the stronger layer's settings either.
            kept |= {key: beating[key] for key in _undone_by(kept) if key in beating}
            overlaid[name] = overlay(kept, dict(stronger.get(name, {})))
    return overlaid


def _without(layer: Mapping[str, Any], names: Iterable[str]) -> Layer:
    rest = dict(layer)
    for name in names:
        rest.pop(name, None)
    return rest


def _spelt_out(values: Layer) -> Layer:
    """Changes the values, which have no parts, so that no hint is left among them."""
    values.pop("dynatemp", None)
    if DEFAULT_NGRAM_RANGE in values:
        values.setdefault("no_repeat_ngram_range", values.pop(DEFAULT_NGRAM_RANGE))
    _spread_temperature(values, values.pop("dynatemp_range", 0))
    # A stronger layer than the one with `do_sample` may have given a temperature.
    if not values.pop("do_sample", True) and is_greedy(with_defaults(values)):
        _run_temperature_before_the_cuts(values)
    check_together(values)
    return values


def _undone_by(layer: Layer) -> list[str]:
    """What a weaker layer must give up, or this one's settings would not do what they say."""
    names: list[str] = []
    is_fixed = "temperature" in layer and not any(name.startswith("dynatemp") for name in layer)
    if is_fixed or "dynatemp_range" in layer:
        names += DYNAMIC_TEMPERATURE
    elif "dynatemp_high" in layer:
        names.append("dynatemp_range")
    if "dry_whole_words" in layer:
        names.append("dry_whole_words_optional")
    return names


def _spread_temperature(values: Layer, spread: float) -> None:
    # SillyTavern sends the bounds, and beside them a range that it derives from them.
    if spread and not values.get("dynatemp_high"):
        middle = values.get("temperature", 1.0)
        values["dynatemp_low"] = values.get("dynatemp_low") or max(middle - spread, 0.0)
        values["dynatemp_high"] = check("dynatemp_high", middle + spread)


def _run_temperature_before_the_cuts(values: Layer) -> None:
    """Before it, a cut could take the best token. After it, a penalty would come too late."""
    early = {step.name for step in registry().steps if step.reads_history}
    values["order"] = tuple(name for name in values.get("order", ()) if name in early)
    values["temperature_last"] = False
