"""Reading a policy, as an operator writes it inline or in a file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from samplerkit.config.bans import BAN_FIELDS
from samplerkit.config.fields import Layer, check_as
from samplerkit.config.foreign_fields import LACKING
from samplerkit.config.layers import merge
from samplerkit.config.limits import read_limits
from samplerkit.config.names import PHRASE_FILE, as_mapping, keyed, normal, settings_in
from samplerkit.config.parts import for_any_model
from samplerkit.config.places import errors_in
from samplerkit.config.policy import EFFORTS, Policy, Profile
from samplerkit.config.presets import SHIPPED, PresetReader, listed
from samplerkit.config.presets.draft import Draft
from samplerkit.config.presets.files import Files, find_preset, parse
from samplerkit.config.presets.formats import OURS
from samplerkit.config.presets.request_fields import check_max_tokens
from samplerkit.config.presets.strictness import POLICY_KEYS, unknown_key
from samplerkit.errors import SettingsError, SettingsWarning, shown, unknown_name
from samplerkit.steps import Setting

Config = str | os.PathLike[str] | Mapping[str, Any]

_TOKENS = Setting(0, minimum=0)
_BESIDE_SETTINGS = frozenset([*LACKING, *BAN_FIELDS, PHRASE_FILE, "max_tokens"])


def is_policy(document: Any) -> bool:
    """Anything else is a preset."""
    return isinstance(document, Mapping) and any(normal(key) in POLICY_KEYS for key in document)


def load_policy(config: Config, files: Files | None = None) -> Policy:
    """From a file's path, or from a mapping or its JSON text, which may name one under "preset".

    A file holds a policy or a preset. Whatever in it would be lost is refused. `files` learns of
    each file that was opened, even if reading then fails.
    """
    files = files or Files()
    inline = keyed(_as_fields(config))
    name = inline.get("preset")
    with errors_in("presets"):
        own_presets = as_mapping(inline.get("presets") or {})
    if isinstance(name, str | os.PathLike) and name not in own_presets:
        path = find_preset(name)
        with errors_in(path):
            if is_policy(document := files.document(path)):
                del inline["preset"]
                return _PolicyReader(keyed(document), path, files).policy(inline)
    return _PolicyReader(inline, Path(), files).policy({})


def preset_or_defaults(name: str) -> Layer:
    """For a command that is no server: a preset's settings, or a policy's defaults."""
    files, path = Files(), find_preset(name)
    with errors_in(path):
        document = files.document(path)
    if is_policy(document):
        top = load_policy(name, files).top
        message = f"{path}: only its defaults apply, as the rest is for a server"
        warnings.warn(message, SettingsWarning, stacklevel=2)
        return for_any_model(top.layer)
    preset = PresetReader(files, for_server=False).read(path)
    preset.warn()
    preset.warn_of_server_parts()
    return for_any_model(preset.layer)


def _as_fields(config: Config) -> Any:
    if isinstance(config, str) and config.lstrip().startswith("{"):
        with errors_in("the policy"):
            return parse(config, ".json")
    return {"preset": config} if isinstance(config, str | os.PathLike) else config


class _PolicyReader:
    def __init__(self, fields: dict[str, Any], path: Path, files: Files) -> None:
        """Files are found from the folder of `path`."""
        self._fields, self._path = fields, path
        self._is_policy = is_policy(fields)
        self._preset_reader = PresetReader(files, for_server=True)
        with errors_in("presets"):
            self._entries = _entries(fields.pop("presets", None) or {})
        self._presets: dict[str, Profile] = {}

    def policy(self, overrides: dict[str, Any]) -> Policy:
        if beside := [key for key in ("presets", "for_tools") if key in overrides]:
            raise SettingsError(f"{beside[0]} belongs in this file, not beside its name")
        for name in self._entries:
            self._read_with_its_bases(name)
        with errors_in("for_tools"):
            for_tools = self._profile(_as_profile(self._fields.pop("for_tools", None)))
        with errors_in("thinking_budgets"):
            budgets = _thinking_budgets(self._fields.pop("thinking_budgets", None))
            budgets |= _thinking_budgets(overrides.pop("thinking_budgets", None))
        top = self._profile(self._fields).under(self._profile(overrides))
        presets = {name: self._presets[name] for name in self._entries}
        return Policy(top, for_tools, presets, budgets)

    def _read_with_its_bases(self, name: str) -> None:
        """Without recursion, so that a chain of any length can be read."""
        unread: dict[str, None] = {}
        next_name: str | None = name
        while next_name is not None and next_name not in self._presets:
            if next_name in unread:
                raise SettingsError(f"presets: {shown(next_name)} extends itself")
            unread[next_name] = None
            next_name = self._sibling_extended_by(next_name)
        for each in reversed(unread):
            with errors_in(f"presets: {each}"):
                self._presets[each] = self._profile(self._entries[each])

    def _sibling_extended_by(self, name: str) -> str | None:
        base = self._entries[name].get("preset")
        # A preset that names itself extends the shipped one of that name.
        return base if isinstance(base, str) and base in self._entries and base != name else None

    def _profile(self, fields: dict[str, Any]) -> Profile:
        fields = dict(fields)
        base, force, limits = (fields.pop(key, None) for key in ("preset", "force", "limits"))
        own = self._values(fields)
        with errors_in("force"):
            forced = self._values(keyed(force or {}))
            if forced.bans:
                raise SettingsError(f"{next(iter(forced.bans))} cannot be forced")
        with errors_in("limits"):
            profile = Profile(own.values, forced.values, read_limits(limits or {}), own.bans)
        if base is not None:
            profile = self._base(base).under(profile)
        # Refuses settings that cannot be used together.
        merge(profile.values, profile.force)
        return profile

    def _base(self, name: object) -> Profile:
        if not isinstance(name, str | os.PathLike):
            raise SettingsError(f"preset should be a file or a preset's name; got {shown(name)}")
        text = os.fspath(name)
        if text in self._presets:
            return self._presets[text]
        if text.lower() not in SHIPPED and not Path(text).suffix:
            raise SettingsError(unknown_name(text, [*self._entries, *SHIPPED], "preset"))
        preset = self._preset_reader.read(find_preset(text, self._path.parent))
        preset.warn()
        return Profile.of(preset)

    def _values(self, fields: dict[str, Any]) -> Profile:
        """Settings, budgets and bans."""
        # A preset may also hold a title, and a request's fields that ask for nothing.
        if self._is_policy:
            known = settings_in(fields).keys() | _BESIDE_SETTINGS
            for key in fields:
                if key not in known:
                    raise unknown_key(key)
        if fields.get("max_tokens") is not None:
            check_max_tokens(fields["max_tokens"])
        draft = Draft(self._path, fields)
        self._preset_reader.fill(draft, OURS)
        draft.reading.refuse_out_of_range()
        if draft.ineffective:
            message = f"without effect: {listed(draft.ineffective, '; ')}"
            warnings.warn(message, SettingsWarning, stacklevel=2)
        return Profile(draft.layer | draft.budgets, bans=draft.bans)


def _thinking_budgets(fields: Any) -> dict[str, int]:
    budgets = {}
    for effort, tokens in keyed({} if fields is None else fields).items():
        if effort not in EFFORTS:
            raise SettingsError(unknown_name(effort, EFFORTS, "effort"))
        budgets[effort] = check_as(_TOKENS, tokens, effort)
    return budgets


def _entries(presets: Any) -> dict[str, dict[str, Any]]:
    """The names of presets keep their letter case, since models' names do."""
    entries = {}
    for key, entry in as_mapping(presets).items():
        name = str(key)
        try:
            name.encode()
        except UnicodeError:
            # It goes into a header and a counter's label.
            raise SettingsError(f"the name {shown(name)} is not valid Unicode") from None
        with errors_in(name):
            entries[name] = _as_profile(entry)
    return entries


def _as_profile(entry: Any) -> dict[str, Any]:
    return keyed({"preset": entry} if entry and isinstance(entry, str) else entry or {})
