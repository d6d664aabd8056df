"""The kernels, loaded on first use, since importing numba takes a second."""

from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def kernels() -> ModuleType:
    return import_module("samplerkit.reply.loops.kernels")
