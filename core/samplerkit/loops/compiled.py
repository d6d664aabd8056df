"""The kernels, loaded on first use, since importing numba takes a second."""

from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def kernels() -> ModuleType:
    return import_module("samplerkit.loops.kernels")


def warm_up() -> None:
    """Compile or load the kernels now, so that no request waits for them."""
    kernels()
