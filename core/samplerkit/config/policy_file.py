"""Reading a policy, as an operator writes it inline or in a file."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from samplerkit.config.bans import BAN_FIELDS, read_bans
from samplerkit.config.fields import Layer, every_setting
from samplerkit.config.foreign_fields import LACKING
from samplerkit.config.policy import BUDGETS, Policy, Profile
from samplerkit.config.presets import SHIPPED, read_file, read_preset
from samplerkit.config.reading import (
    merge,
    overlay,
    read,
    setting_named,
    settings_in,
    unknown_field,
)
from samplerkit.errors import SettingsError, SettingsWarning, shown, unknown_name

Config = str | os.PathLike[str] | Mapping[str, Any]

POLICY_KEYS = ("presets", "for_tools", "force", "limits")
_OF_A_PROFILE = ("preset", "force", "limits", *BUDGETS, *BAN_FIELDS)
_LEAST = {"max_tokens": 1, "thinking_token_budget": 0}
_LIMIT = TypeAdapter(tuple[FiniteFloat, FiniteFloat])


def is_policy(fields: Mapping[Any, Any]) -> bool:
    return any(_key(key) in POLICY_KEYS for key in fields)


def load_policy(config: Config, strict: bool = False, is_edit: bool = False) -> Policy:
    """From a policy, a preset, or settings that may name either under "preset".

    In a policy every key must mean something. With `strict`, a file is a policy whatever its keys.
    """
    if isinstance(config, str | os.PathLike):
        config = {"preset": config}
    inline = _keyed(config)
    name = inline.get("preset")
    if isinstance(name, str | os.PathLike) and name not in _keyed(
        inline.get("presets") or {}, False
    ):
        path, fields = read_file(name)
        if is_policy(fields) or (strict and not is_policy(inline)):
            del inline["preset"]
            with _within(str(path)):
                return _Reader(_keyed(fields), path).policy(inline)
    return _Reader(inline, is_edit=is_edit).policy({})


def load_defaults(config: Config) -> Layer:
    """The settings that a request gets if it says nothing."""
    top = load_policy(config).top
    if parts := [*top.bans, *(["force"] if top.force else [])]:
        message = f"without effect, as only a server applies them: {', '.join(parts)}"
        warnings.warn(message, SettingsWarning, stacklevel=2)
    return top.settings


class _Reader:
    def __init__(
        self, fields: dict[str, Any], path: Path | None = None, is_edit: bool = False
    ) -> None:
        self._fields, self._strict = fields, path is not None or is_policy(fields)
        self._needs_bases = self._strict or is_edit
        self._folder = Path() if path is None else path.parent
        self._files = [] if path is None else [path]
        with _within("presets"):
            self._entries = _keyed(fields.pop("presets", None) or {}, lower=False)
        self._presets: dict[str, Profile] = {}
        self._being_read: list[str] = []

    def policy(self, overrides: dict[str, Any]) -> Policy:
        if beside := [key for key in ("presets", "for_tools") if key in overrides]:
            raise SettingsError(f"{beside[0]} belongs in this file, not beside its name")
        for_tools = self._fields.pop("for_tools", None)
        top = _extended(self._profile(self._fields), self._profile(overrides))
        with _within("for_tools"):
            tools = self._profile(for_tools or {})
        presets = {name: self._named(name) for name in self._entries}
        return Policy(top, tools, presets, tuple(self._files), self._strict)

    def _named(self, name: str) -> Profile:
        if name in self._being_read:
            raise SettingsError(f"the preset {name} extends itself")
        if name not in self._presets:
            self._being_read.append(name)
            with _within(f"presets: {name}"):
                self._presets[name] = self._profile(self._entries[name] or {})
            self._being_read.pop()
        return self._presets[name]

    def _profile(self, entry: Any) -> Profile:
        fields = _keyed({"preset": entry} if isinstance(entry, str) else entry)
        base, force, limits = (fields.pop(key, None) for key in ("preset", "force", "limits"))
        bans = read_bans({name: fields.pop(name) for name in BAN_FIELDS if name in fields})
        values = self._values(fields, [*_OF_A_PROFILE, *POLICY_KEYS])
        with _within("force"):
            forced = self._values(_keyed(force or {}), BUDGETS)
        with _within("limits"):
            own = Profile(values, forced, _limits(limits or {}), bans)
        profile = own if base is None else _extended(self._base(base), own)
        merge(profile.values, profile.force)
        return profile

    def _base(self, name: object) -> Profile:
        if not isinstance(name, str | os.PathLike):
            raise SettingsError(f"preset should be a file or a preset's name; got {shown(name)}")
        # A preset with a shipped one's name extends that one.
        if name in self._entries and [name] != self._being_read[-1:]:
            return self._named(str(name))
        text = os.fspath(name)
        if self._strict and text.lower() not in SHIPPED and not Path(text).suffix:
            raise SettingsError(unknown_name(text, [*self._entries, *SHIPPED], "preset"))
        preset = read_preset(text if text.lower() in SHIPPED else self._folder / text)
        if preset.base_fault and self._needs_bases:
            raise SettingsError(f"{preset.path}: {preset.base_fault}")
        preset.warn()
        self._files += [preset.path, *preset.extends]
        return Profile.of(preset)

    def _values(self, fields: dict[str, Any], other_keys: Any) -> Layer:
        budgets = {name: fields.pop(name) for name in BUDGETS if fields.get(name) is not None}
        own = read(fields)
        # Settings alone, as in earlier releases, may stand among a request's other fields.
        known = {*settings_in(fields), *LACKING}
        unknown = [key for key in fields if key not in known]
        if unknown := (unknown if self._strict else own.unknown):
            raise unknown_field(unknown[0], [*other_keys, *every_setting()], "key")
        for value in own.layer.values():
            # Unlike a client's, an operator's value is meant even while its step is off.
            if isinstance(value, SettingsError):
                raise value
        for name, value in budgets.items():
            if type(value) is int and _LEAST[name] <= value < 2**31:
                own.layer[name] = value
            elif self._strict:
                raise SettingsError(f"{name} should be a count; got {shown(value)}")
            else:
                own.lacking.append(f"{name} {shown(value)}")
        own.warn()
        return own.layer


def _limits(fields: Any) -> dict[str, tuple[float, float]]:
    settings = every_setting().items()
    numbers = [*BUDGETS, *(name for name, it in settings if type(it.default) in (int, float))]
    limits = {}
    for key, bounds in _keyed(fields).items():
        if (name := setting_named(key) or key) not in numbers:
            raise SettingsError(unknown_name(key, numbers, "number"))
        try:
            low, high = _LIMIT.validate_python(bounds)
        except ValidationError:
            low, high = 1, 0
        if name in BUDGETS or type(every_setting()[name].default) is int:
            low, high = math.ceil(low), math.floor(high)
        if low > high or high < _LEAST.get(name, high):
            raise SettingsError(f"{key} should be [least, most]; got {shown(bounds)}")
        limits[name] = low, high
    return limits


def _extended(base: Profile, own: Profile) -> Profile:
    values, force = overlay(base.values, own.values), overlay(base.force, own.force)
    return Profile(values, force, {**base.limits, **own.limits}, {**base.bans, **own.bans})


def _key(key: object) -> str:
    return key.strip().lower() if isinstance(key, str) else shown(key)


def _keyed(fields: Any, lower: bool = True) -> dict[str, Any]:
    """A copy. The names of presets keep their letter case, since models' names do."""
    if not isinstance(fields, Mapping):
        raise SettingsError(f"settings should be a mapping of names to values; got {shown(fields)}")
    return {_key(key) if lower else str(key): value for key, value in fields.items()}


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"{place}: {error}") from None
