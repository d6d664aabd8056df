"""Names that release 0.1 exported. A plugin needs only `samplerkit.engine.admit`."""

from collections.abc import Mapping
from typing import Any

from samplerkit.config.fields import Layer
from samplerkit.config.policy_file import load_defaults
from samplerkit.config.reading import is_setting, merge, read_shared
from samplerkit.settings import Settings

__all__ = ["Layer", "is_setting", "load_defaults", "pick", "resolve"]


def pick(fields: Mapping[str, Any]) -> Layer:
    reading = read_shared(fields)
    reading.warn()
    return reading.layer


def resolve(*layers: Layer) -> Settings:
    return Settings(**merge(*layers))
