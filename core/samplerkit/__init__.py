"""Correct, fast token samplers for any inference engine."""

from importlib import import_module
from typing import TYPE_CHECKING

from samplerkit.errors import SettingsError

if TYPE_CHECKING:
    from samplerkit.reply.loops import find_loop
    from samplerkit.runtime.apply import apply
    from samplerkit.runtime.chain import Chain
    from samplerkit.settings import Settings

__all__ = ["Chain", "Settings", "SettingsError", "apply", "find_loop"]

# Loaded on first use: engines import this package at start, whether or not they sample with it.
_MODULES = {
    "Chain": "runtime.chain",
    "Settings": "settings",
    "apply": "runtime.apply",
    "find_loop": "reply.loops",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'samplerkit' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"samplerkit.{_MODULES[name]}"), name)
        return globals()[name]
