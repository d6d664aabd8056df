"""A server's defaults, as its operator writes them."""

import os
from collections.abc import Mapping
from typing import Any

from samplerkit.config.fields import Layer, every_setting
from samplerkit.config.presets import read_preset
from samplerkit.config.reading import merge, read
from samplerkit.errors import SettingsError, shown, unknown_name


def load_defaults(config: str | os.PathLike[str] | Mapping[str, Any]) -> Layer:
    """From a preset, or from settings that may name one under "preset"."""
    if isinstance(config, str | os.PathLike):
        config = {"preset": config}
    own = read(config)
    if own.unknown:
        raise SettingsError(unknown_name(own.unknown[0], ["preset", *every_setting()]))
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
    return merge(*layers)
