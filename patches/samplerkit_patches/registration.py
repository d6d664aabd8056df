"""Registers the `PATCH` of every file in the engines' folders."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from samplerkit.hooks import hookimpl
from samplerkit_patches.patch import Patch


@hookimpl
def samplerkit_patches() -> list[Patch]:
    folders = _children(import_module("samplerkit_patches"), packages=True)
    files = (file for folder in folders for file in _children(folder, packages=False))
    return [file.PATCH for file in files if hasattr(file, "PATCH")]


def _children(package: ModuleType, packages: bool) -> Iterator[ModuleType]:
    for child in pkgutil.iter_modules(package.__path__):
        if child.ispkg == packages and not child.name.startswith("_"):
            yield import_module(f"{package.__name__}.{child.name}")
