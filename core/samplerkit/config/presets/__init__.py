"""Preset files: other programs' and the ones that ship in this folder."""

import json
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from samplerkit.config.fields import Layer
from samplerkit.config.reading import merge, read
from samplerkit.errors import SettingsError, SettingsWarning

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1_000_000
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}
_GENERATION_CONFIG_KEYS = {"transformers_version", "_from_model_config", "eos_token_id"}


@dataclass(frozen=True)
class Preset:
    path: Path
    # As the file has them, to go under other layers; and what they add up to by themselves.
    layer: Layer
    values: Layer
    unknown: list[str]
    lacking: list[str]
    format: str
    # The part of the layer that holds whatever a request says.
    force: Layer
    # The request fields `custom_token_bans` and `ban_eos_token`, where they are on.
    bans: dict[str, Any]

    def warn(self) -> None:
        if names := ", ".join(map(repr, self.lacking + self.unknown)):
            message = f"{self.path}: not understood, so without effect: {names}"
            warnings.warn(message, SettingsWarning, stacklevel=3)


def read_file(name: str | os.PathLike[str]) -> tuple[Path, dict[str, Any]]:
    """The mapping that a file or a shipped preset holds."""
    path = SHIPPED.get(os.fspath(name).lower(), Path(name))
    try:
        return path, _fields(path)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None


def read_preset(name: str | os.PathLike[str], format: str | None = None) -> Preset:
    path, fields = read_file(name)
    try:
        if path.name.lower() == "generation_config.json" or _GENERATION_CONFIG_KEYS & fields.keys():
            _convert_cutoffs(fields)
        reading = read(fields)
        if not reading.layer:
            raise SettingsError("has no sampler setting that samplerkit knows")
        values = merge(reading.layer)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    format = format or "samplerkit"
    return Preset(path, reading.layer, values, reading.unknown, reading.lacking, format, {}, {})


def _fields(path: Path) -> dict[str, Any]:
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise SettingsError(
            f"should be a {', '.join(_PARSERS)} file, or one of the presets {', '.join(SHIPPED)}"
        )
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_BYTES:
        raise SettingsError("is larger than 1 MB")
    try:
        fields = parse(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SettingsError(f"is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except Exception as error:
        # Any type, since PyYAML lets those of its converters through.
        raise SettingsError(f"is not valid {path.suffix[1:].upper()}: {error}") from None
    if not isinstance(fields, dict):
        raise SettingsError("should hold a mapping of setting names to values")
    return fields


def _convert_cutoffs(fields: dict[str, Any]) -> None:
    """transformers gives these two as plain probabilities."""
    for name, value in fields.items():
        if (
            isinstance(name, str)
            and name.lower() in ("epsilon_cutoff", "eta_cutoff")
            and value is not None
        ):
            try:
                fields[name] = round(float(value) * 1e4, 10)
            except (TypeError, ValueError, OverflowError):
                raise SettingsError(f"{name} should be a number") from None
