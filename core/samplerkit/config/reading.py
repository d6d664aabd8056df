"""From the fields of one source, such as a request or a file, to a layer of checked settings."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from samplerkit.config import quirks
from samplerkit.config.bans import BAN_FIELDS
from samplerkit.config.fields import Layer, OutOfRangeError, check, is_in_use, with_defaults
from samplerkit.config.foreign_fields import LACKING, is_off
from samplerkit.config.layers import Parts, in_parts, merge, overlay
from samplerkit.config.misspellings import is_misspelt
from samplerkit.config.names import (
    SHORTHANDS,
    as_mapping,
    given_twice,
    keyed,
    normal,
    spellings,
    unknown_field,
)
from samplerkit.config.parts import PART_SETTINGS, REPLACING, can_differ_by_part, without_parts
from samplerkit.config.places import errors_in
from samplerkit.errors import SettingsError, SettingsWarning, shown
from samplerkit.steps.phrase_lists import regular_expressions
from samplerkit.steps.reserved import UNRELATED

# So many of a request's unknown fields are searched for a misspelt setting. Real ones have a few.
MOST_SEARCHED = 64

# Most requests have only these, so they are dropped before anything else is done.
_PASSED_OVER = UNRELATED - {"api_type", "banned_tokens", "send_banned_tokens"}
_EMPTY_LISTS: tuple[Any, ...] = ([], (), "", "[]", [""])


@dataclass
class Reading:
    layer: Layer = field(default_factory=dict)
    # Clients send values out of range for steps that are off, and whether a step is off depends
    # on the other layers. So these settings are not in the layer, and their errors wait here.
    # One within a part has a key such as in_thought.dry_base.
    out_of_range: dict[str, str] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    # The fields that ask for a sampler which we lack, each with what it asks for.
    lacking: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, value: Any, sent_as: str | None = None) -> None:
        """For a setting under its own name, as those within a part must then be."""
        if name in PART_SETTINGS:
            within = Reading()
            with errors_in(name):
                for key, each in as_mapping(value).items():
                    _refuse_in_a_part(key, key)
                    within.add(key, each)
            self.add_part(name, within)
            return
        try:
            self.layer[name] = check(name, value, sent_as)
        except OutOfRangeError as error:
            self.out_of_range[name] = str(error)

    def add_part(self, part: str, within: Reading) -> None:
        if within.layer or within.out_of_range:
            self.layer[part] = within.layer
        for name, message in within.out_of_range.items():
            self.out_of_range[f"{part}.{name}"] = message
        self.unknown += [f"{part}.{key}" for key in within.unknown]
        self.lacking |= within.lacking

    def in_parts(self, parts: Parts) -> Reading:
        """Its values as they hold where these replace its own."""
        reading = Reading(without_parts(self.layer), self._out_of_range_in(""))
        for part in parts:
            within = Reading(dict(self.layer.get(part, {})), self._out_of_range_in(part))
            reading = reading.under(within)
        return reading

    def without(self, names: Collection[str]) -> Reading:
        return Reading(
            {name: value for name, value in self.layer.items() if name not in names},
            {name: message for name, message in self.out_of_range.items() if name not in names},
        )

    def under(self, stronger: Reading) -> Reading:
        """One reading that stands for both."""
        if not (stronger.layer or stronger.out_of_range or stronger.unknown or stronger.lacking):
            return self
        waiting = {name: it for name, it in self.out_of_range.items() if name not in stronger.layer}
        return Reading(
            overlay(self.layer, stronger.layer),
            waiting | stronger.out_of_range,
            self.unknown + stronger.unknown,
            self.lacking | stronger.lacking,
        )

    def merged(self, over: Layer | None = None) -> Layer:
        """The values for `Settings`, if this is the strongest layer."""
        values = merge(over or {}, self.layer)
        self.refuse_what_is_used(values)
        return values

    def refuse_what_is_used(self, values: Layer) -> None:
        """Raise for a value out of range that matters, now that all layers add up to `values`."""
        if not self.out_of_range:
            return
        for parts in [(), *REPLACING.values()]:
            there = with_defaults(in_parts(values, parts))
            for name, message in self.in_parts(parts).out_of_range.items():
                if is_in_use(name, there):
                    raise SettingsError(message)

    def refuse_out_of_range(self) -> None:
        """Unlike a client's, an operator's value is meant even while its step is off."""
        if self.out_of_range:
            raise SettingsError(next(iter(self.out_of_range.values())))

    def _out_of_range_in(self, part: str) -> dict[str, str]:
        places = ((key.rpartition("."), message) for key, message in self.out_of_range.items())
        return {name: message for (where, _, name), message in places if where == part}

    @property
    def regular_expressions(self) -> tuple[str, ...]:
        phrases = self.layer.get("banned_strings")
        return regular_expressions(phrases) if phrases else ()

    @property
    def ignored(self) -> list[str]:
        """What has no effect, in words that are ours and so may go into a header or a log."""
        if self.regular_expressions:
            return [*self.lacking, "regex_in_banned_strings"]
        return list(self.lacking)

    def warn(self) -> None:
        messages = [
            f"{it} has no effect: samplerkit lacks that sampler" for it in self.lacking.values()
        ]
        if self.regular_expressions:
            messages.append(f"no effect from {as_text_only(self.regular_expressions)}")
        for message in messages:
            warnings.warn(message, SettingsWarning, stacklevel=3)


def as_text_only(expressions: tuple[str, ...]) -> str:
    return f"the regular expressions in banned_strings: they stay as text ({shown(expressions)})"


def read(fields: Mapping[str, Any]) -> Reading:
    """Sort the fields, and check the settings among them. A null counts as not sent."""
    return _read(_sent(fields))


def read_shared(fields: Mapping[str, Any], skipped: Collection[str] = ()) -> Reading:
    """For a request. Others read its fields too, so only a misspelt unknown one is refused."""
    if not (sent := _sent_in_request(fields, skipped)):
        return Reading()
    reading = _read(sent)
    for key in reading.unknown[:MOST_SEARCHED]:
        if is_misspelt(key):
            raise unknown_field(key, [*spellings(), *BAN_FIELDS, "preset"])
    return reading


def settings_asked(fields: Mapping[str, Any], skipped: Collection[str] = ()) -> set[str]:
    """The settings that a request's fields speak of, without a check of their values."""
    if not (sent := _sent_in_request(fields, skipped)):
        return set()
    names = spellings(beside=sent)
    meant = (
        names[key] for key, it in sent.items() if key in names and not quirks.defers(names[key], it)
    )
    return {SHORTHANDS.get(name, name) for name in meant}


def _sent(fields: Mapping[str, Any], skipped: Collection[str] = ()) -> quirks.Sent:
    """Unlike `keyed`, it lets the fields of others differ by letter case alone."""
    sent: quirks.Sent = {}
    for given, value in as_mapping(fields).items():
        if value is not None and given not in _PASSED_OVER and given not in skipped:
            key = normal(given)
            if key in sent and key in spellings(beside=sent) and value != sent[key]:
                raise given_twice(key)
            sent[key] = value
    quirks.lift_budgets(sent)
    return sent


def _sent_in_request(fields: Mapping[str, Any], skipped: Collection[str]) -> quirks.Sent:
    sent = _sent(fields, skipped)
    # SillyTavern sends these whether or not its user has a list.
    for key in ("banned_strings", "banned_tokens"):
        if key in sent and sent[key] in _EMPTY_LISTS:
            del sent[key]
    return sent


def _read(sent: quirks.Sent) -> Reading:
    reading, sent_as = Reading(), dict[str, str]()
    lacking = quirks.rewrite(sent)
    names = spellings(beside=sent)
    for key, value in sent.items():
        name = names.get(key)
        if name is None:
            if key in LACKING:
                if not is_off(key, value):
                    reading.lacking[key] = key
            elif key not in UNRELATED:
                reading.unknown.append(key)
        elif name in PART_SETTINGS:
            with errors_in(name):
                reading.add_part(name, _read_part(value))
        elif not quirks.defers(name, value):
            earlier = reading.layer.pop(name, None)
            if name in SHORTHANDS:
                reading.layer[name] = quirks.check_shorthand(name, value, key)
            else:
                reading.add(name, value, key)
            if name in sent_as and not _same(earlier, reading.layer.get(name)):
                raise SettingsError(f"{sent_as[name]} and {key} are one setting, but they differ")
            sent_as[name] = key
    reading.lacking |= lacking
    if reading.layer:
        quirks.spell_out(reading.layer, sent_as)
    return reading


def _read_part(fields: Any) -> Reading:
    """No one else reads these fields, so one that is not a setting cannot be passed over."""
    # Among `vllm_xargs`, which has no objects, a part can only be JSON text.
    if isinstance(fields, str):
        with suppress(ValueError, RecursionError):
            fields = json.loads(fields)
    sent = {key: value for key, value in keyed(fields).items() if value is not None}
    names = spellings(beside=sent)
    for key in sent:
        if key in names:
            _refuse_in_a_part(SHORTHANDS.get(names[key], names[key]), key)
        elif key in UNRELATED:
            raise SettingsError(f"{key} cannot change within a reply")
    return _read(sent)


def _refuse_in_a_part(name: str, sent_as: str) -> None:
    if not can_differ_by_part(name):
        raise SettingsError(f"{sent_as} cannot change within a reply")


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, abs_tol=1e-9)
    return bool(one == other)
