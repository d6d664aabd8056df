"""Settings in a server: what a request body asks for, over the operator's defaults."""

import os
from collections.abc import Mapping
from typing import Any

from samplerkit.errors import SettingsError, shown, unknown_name
from samplerkit.settings import Settings
from samplerkit.spelling import Layer, is_setting, read, resolve

__all__ = ["Layer", "is_setting", "load_defaults", "pick", "resolve"]

_OUR_PREFIXES = ("dry_", "xtc_", "mirostat_", "dynatemp_")


def pick(fields: Mapping[str, Any]) -> Layer:
    """Our settings among a request's fields. The rest is someone else's, unless misspelt."""
    reading = read(fields)
    for name in reading.unknown:
        if name.startswith(_OUR_PREFIXES):
            raise SettingsError(unknown_name(name, Settings.model_fields))
    reading.warn()
    return reading.layer


def load_defaults(config: str | os.PathLike[str] | Mapping[str, Any]) -> Layer:
    """Server-wide defaults: a preset, or settings that may name one under "preset"."""
    from samplerkit.presets import read_preset

    if isinstance(config, str | os.PathLike):
        config = {"preset": config}
    own = read(config)
    if own.unknown:
        raise SettingsError(unknown_name(own.unknown[0], ["preset", *Settings.model_fields]))
    for value in own.layer.values():
        # Unlike a client's, an operator's value is meant even while its step is off.
        if isinstance(value, SettingsError):
            raise value
    own.warn()
    layers = [own.layer]
    if (path := config.get("preset")) is not None:
        if not isinstance(path, str | os.PathLike):
            raise SettingsError(f"preset should be a file or a preset's name; got {shown(path)}")
        preset = read_preset(path)
        preset.warn()
        layers.insert(0, preset.layer)
    settings = resolve(*layers)
    return {name: getattr(settings, name) for name in settings.model_fields_set}
