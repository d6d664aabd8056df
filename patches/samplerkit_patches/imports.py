"""Watching for an engine's modules without ever being the one to import them."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType

import wrapt

# A module is in sys.modules from the start of its import. These have run to their end.
_finished: dict[str, ModuleType] = {}


def started(name: str) -> ModuleType | None:
    return sys.modules.get(name)


def finished(name: str) -> ModuleType | None:
    module = _finished.get(name)
    return module if module is sys.modules.get(name) else None


def when_finished(name: str, callback: Callable[[], None]) -> None:
    """Call back once the module has been imported, unless that is known already."""

    def hook(module: ModuleType) -> None:
        _finished[name] = sys.modules.get(name, module)
        callback()

    if finished(name):
        return
    if sys.modules.get(name):
        importlib.import_module(name)  # Only waits, in case another thread is halfway through it.
    wrapt.register_post_import_hook(hook, name)


def exists(name: str) -> bool:
    """Whether a module of an imported package is there. `find_spec` would import its parents."""
    return sys.modules.get(name) is not None or _search(name) is not None


def _search(name: str) -> list[str] | None:
    """The folders in which the module's own submodules lie, or None if it is missing."""
    if module := sys.modules.get(name):
        return list(getattr(module, "__path__", []))
    parent, _, child = name.rpartition(".")
    for folder in (_search(parent) if parent else None) or []:
        finder = pkgutil.get_importer(folder)
        if finder and (spec := finder.find_spec(child)):
            return list(spec.submodule_search_locations or [])
    return None
