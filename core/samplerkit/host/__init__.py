"""The path for logits in host memory: one row at a time, on numba kernels."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from samplerkit.host import history_kernels, logits_kernels

__all__ = ["history_kernels", "logits_kernels"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loading the kernels takes a second, which a process that never runs one is spared."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
