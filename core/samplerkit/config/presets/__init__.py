"""Preset files: other programs' and the ones that ship in this folder."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samplerkit.config.fields import Layer
from samplerkit.config.presets.draft import Draft
from samplerkit.config.presets.files import SHIPPED, find_preset, read_file
from samplerkit.config.presets.formats import FORMATS, format_named, read_as
from samplerkit.config.reading import merge
from samplerkit.errors import SettingsError, SettingsWarning, shortened, shown
from samplerkit.printable import printable

__all__ = ["FORMATS", "SHIPPED", "Preset", "listed", "read_file", "read_preset"]

MAX_FILES = 16
_MOST_LISTED = 40


@dataclass(frozen=True)
class Preset:
    path: Path
    format: str
    # The presets that it extends, the nearest first.
    extends: tuple[Path, ...]
    # As the file has them, to go under other layers; and what they add up to by themselves.
    layer: Layer
    values: Layer
    # The part of the layer that holds whatever a request says.
    force: Layer
    # The request fields `custom_token_bans` and `ban_eos_token`, where they are on.
    bans: dict[str, Any]
    # What has no effect: the names that we don't know, the samplers that we lack, and all else,
    # with its reason.
    unknown: list[str]
    lacking: list[str]
    ineffective: list[str]
    # How the file was read, where its author may expect something else. These are not faults.
    notes: list[str]
    # Why the preset that it extends could not be read.
    base_fault: str | None

    @property
    def is_fully_used(self) -> bool:
        return not (self.unknown or self.lacking or self.ineffective)

    def warn(self) -> None:
        if names := [f"'{name}'" for name in self.lacking + self.unknown]:
            self._warn(f"not understood, so without effect: {listed(names)}")
        if self.ineffective:
            self._warn(f"without effect: {listed(self.ineffective, '; ')}")

    def warn_of_server_parts(self) -> None:
        """For a caller that takes the settings alone."""
        if parts := [*self.bans, *(["force"] if self.force else [])]:
            self._warn(f"without effect, as only a server applies them: {listed(parts)}")

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.path}: {message}", SettingsWarning, stacklevel=4)


def read_preset(name: str | os.PathLike[str], format: str | None = None) -> Preset:
    """`format` is one of `FORMATS`. Without it, the file's own fields decide."""
    return _read(name, None if format is None else format_named(format), ())


def listed(texts: list[str], separator: str = ", ") -> str:
    """For a message, whatever a file has put into them."""
    shown_texts = [printable(shortened(text, 200)) for text in texts[:_MOST_LISTED]]
    if len(texts) > _MOST_LISTED:
        shown_texts.append(f"and {len(texts) - _MOST_LISTED} more")
    return separator.join(shown_texts)


def _read(name: str | os.PathLike[str], format: str | None, heirs: tuple[Path, ...]) -> Preset:
    """`heirs` are the files that have led here by extending one another."""
    path, fields = read_file(name)
    draft = Draft(path, fields)
    try:
        format = read_as(draft, format)
        extends = _extend(draft, (*heirs, path.resolve()))
        # Many a model's file has only token ids.
        may_be_empty = format == "transformers" and not draft.unknown
        if not (draft.layer or any(draft.bans.values()) or may_be_empty):
            unused = listed(draft.lacking + draft.ineffective, "; ")
            reason = "has no sampler setting that samplerkit knows"
            raise SettingsError(f"{reason}. Without effect: {unused}" if unused else reason)
        values = merge(draft.layer)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    if ids := draft.bans.get("custom_token_bans"):
        draft.bans["custom_token_bans"] = list(dict.fromkeys(ids))
    return Preset(
        path=path,
        format=format,
        extends=extends,
        layer=draft.layer,
        values=values,
        force={name: value for name, value in values.items() if name in draft.forced},
        bans={name: value for name, value in draft.bans.items() if value},
        unknown=draft.unknown,
        lacking=draft.lacking,
        ineffective=draft.ineffective,
        notes=draft.notes,
        base_fault=draft.base_fault,
    )


def _extend(draft: Draft, lineage: tuple[Path, ...]) -> tuple[Path, ...]:
    """Put the preset that the draft names under it. Returns the files that this has read."""
    name = draft.get("preset")
    if name in (None, ""):
        return ()
    path = find_preset(name.strip(), draft.path.parent) if isinstance(name, str) else None
    if path is None:
        draft.ineffective.append(f"preset {shown(name)}, which names no shipped preset or file")
        return ()
    try:
        if path.resolve() in lineage:
            raise SettingsError("it closes a circle of presets")
        if len(lineage) == MAX_FILES:
            raise SettingsError(f"it makes a chain of more than {MAX_FILES} files")
        base = _read(path, None, lineage)
    except SettingsError as error:
        draft.base_fault = f"preset {shown(name)}: {error}"
        # Release 0.1 ignored this key, so a stored file with settings of its own must still open.
        if len(lineage) > 1 or not draft.layer:
            raise SettingsError(draft.base_fault) from None
        draft.ineffective.append(draft.base_fault)
        return (path,)
    # A request may yet give a temperature, or an order, so `do_sample` is left for it.
    greedy = {"do_sample": False} if "do_sample" in base.layer | draft.layer else {}
    draft.layer = merge(base.layer, draft.layer, {"do_sample": True}) | greedy
    draft.forced |= base.force.keys()
    draft.bans = base.bans | draft.bans
    for kind in ("unknown", "lacking", "ineffective", "notes"):
        getattr(draft, kind).extend(f"{text} (in {path.name})" for text in getattr(base, kind))
    return (path, *base.extends)
