"""Preset files: other programs' and the ones that ship in this folder."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samplerkit.config.fields import Layer
from samplerkit.config.layers import merge, overlay
from samplerkit.config.parts import PART_SETTINGS, for_any_model
from samplerkit.config.places import errors_in
from samplerkit.config.presets.bans import listed_phrases, read_bans
from samplerkit.config.presets.draft import Draft
from samplerkit.config.presets.files import SHIPPED, Files, find_preset
from samplerkit.config.presets.formats import FORMATS, OURS, format_named, read_as
from samplerkit.config.presets.strictness import refuse_what_would_be_lost
from samplerkit.errors import SettingsError, SettingsWarning, shortened, shown
from samplerkit.printable import printable

__all__ = ["FORMATS", "SHIPPED", "Preset", "PresetReader", "listed", "read_preset"]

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
    # What only a server applies: the values that hold whatever a request says; `max_tokens`; and
    # the request fields `custom_token_bans` and `ban_eos_token`, where they are on.
    force: Layer
    budgets: dict[str, int]
    bans: dict[str, Any]
    # What has no effect: the names that we don't know, the samplers that we lack, and all else,
    # with its reason.
    unknown: list[str]
    lacking: list[str]
    ineffective: list[str]
    # How the file was read, where its author may expect something else. These are not faults.
    notes: list[str]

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
        parts = [*self.bans, *self.budgets]
        if self.force:
            parts.append("force")
        if parts:
            self._warn(f"without effect, as only a server applies them: {listed(parts)}")

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.path}: {message}", SettingsWarning, stacklevel=4)


def read_preset(name: str | os.PathLike[str], format: str | None = None) -> Preset:
    """`format` is one of `FORMATS`. Without it, the file's own fields decide."""
    return PresetReader(Files(), for_server=False).read(find_preset(name), format)


def listed(texts: list[str], separator: str = ", ") -> str:
    """For a message, whatever a file has put into them."""
    shown_texts = [printable(shortened(text, 200)) for text in texts[:_MOST_LISTED]]
    if len(texts) > _MOST_LISTED:
        shown_texts.append(f"and {len(texts) - _MOST_LISTED} more")
    return separator.join(shown_texts)


@dataclass(frozen=True)
class PresetReader:
    files: Files
    for_server: bool

    def read(self, path: Path, format: str | None = None, heirs: tuple[Path, ...] = ()) -> Preset:
        """`heirs` are the files that have led here by extending one another."""
        format = None if format is None else format_named(format)
        with errors_in(path):
            draft = _draft_of(path, self.files.document(path))
            format = self.fill(draft, format)
            extends = self._extend(draft, (*heirs, path.resolve()))
            if not (draft.layer or any(draft.bans.values()) or self._may_be_empty(draft, format)):
                raise SettingsError(_why_empty(draft))
            return _finished(draft, format, extends)

    def fill(self, draft: Draft, format: str | None) -> str:
        """Read the draft's own fields. Returns their format."""
        format = read_as(draft, format)
        read_bans(draft, self.files)
        if self.for_server:
            refuse_what_would_be_lost(draft, is_ours=format == OURS)
        draft.ineffective += [
            f"{it}, which only a request can set" for it in draft.only_for_requests
        ]
        return format

    def _may_be_empty(self, draft: Draft, format: str) -> bool:
        # Many a model's file has only token ids.
        is_a_models = format == "transformers" and not draft.unknown
        return is_a_models or (self.for_server and bool(draft.budgets))

    def _extend(self, draft: Draft, lineage: tuple[Path, ...]) -> tuple[Path, ...]:
        """Put the preset that the draft names under it. Returns the files that this has read."""
        name = draft.get("preset")
        if name in (None, ""):
            return ()
        if not isinstance(name, str):
            raise SettingsError(f"preset should be a file or a preset's name; got {shown(name)}")
        path = find_preset(name.strip(), draft.path.parent)
        with errors_in(f"preset {shown(name)}"):
            if os.path.exists(path) and path.resolve() in lineage:
                raise SettingsError("it closes a circle of presets")
            if len(lineage) == MAX_FILES:
                raise SettingsError(f"it makes a chain of more than {MAX_FILES} files")
            base = self.read(path, heirs=lineage)
        draft.reading.layer = _extended(base.layer, draft.layer)
        draft.forced |= base.force.keys()
        draft.budgets = base.budgets | draft.budgets
        draft.bans = base.bans | draft.bans
        for kind in ("unknown", "lacking", "ineffective", "notes"):
            getattr(draft, kind).extend(f"{text} (in {path.name})" for text in getattr(base, kind))
        return (path, *base.extends)


def _extended(base: Layer, own: Layer) -> Layer:
    written = overlay(base, own)
    # A request may yet give a temperature, or an order, so `do_sample` is left for it.
    left = {name: written.pop(name) for name in ("do_sample", *PART_SETTINGS) if name in written}
    return merge(written) | left


def _draft_of(path: Path, document: Any) -> Draft:
    if isinstance(document, dict):
        return Draft(path, document)
    if not isinstance(document, list):
        raise SettingsError(
            "should hold a mapping of setting names to values, or a list of phrases"
        )
    draft = Draft(path, {})
    draft.put("banned_strings", listed_phrases(draft, document))
    return draft


def _why_empty(draft: Draft) -> str:
    reason = "has no sampler setting that samplerkit knows"
    unused = listed(draft.unknown + draft.lacking + draft.ineffective, "; ")
    return f"{reason}. Without effect: {unused}" if unused else reason


def _finished(draft: Draft, format: str, extends: tuple[Path, ...]) -> Preset:
    values = draft.reading.merged()
    if names := ", ".join(draft.reading.out_of_range):
        draft.notes.append(f"Out of range while their step is off, so left at the default: {names}")
    if ids := draft.bans.get("custom_token_bans"):
        draft.bans["custom_token_bans"] = list(dict.fromkeys(ids))
    return Preset(
        path=draft.path,
        format=format,
        extends=extends,
        layer=draft.layer,
        values=for_any_model(values),
        force={name: it for name, it in (values | draft.budgets).items() if name in draft.forced},
        budgets=draft.budgets,
        bans={name: value for name, value in draft.bans.items() if value},
        unknown=draft.unknown,
        lacking=draft.lacking,
        ineffective=draft.ineffective,
        notes=draft.notes,
    )
