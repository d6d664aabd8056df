"""samplerkit for Hugging Face transformers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from samplerkit_transformers.processor import LogitsProcessor
    from samplerkit_transformers.sampling import generate_kwargs

__all__ = ["LogitsProcessor", "generate_kwargs"]

_HOMES = {"LogitsProcessor": "processor", "generate_kwargs": "sampling"}


def __getattr__(name: str) -> Any:
    # The entry point imports this package, and must not import torch or transformers with it.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
