"""samplerkit in TensorRT-LLM. Tested against a stand-in only: see docs/engines/tensorrt-llm.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from samplerkit_trtllm.legacy import LegacyLogitsProcessor
    from samplerkit_trtllm.params import sampling_params
    from samplerkit_trtllm.processor import LogitsProcessor

__all__ = ["LegacyLogitsProcessor", "LogitsProcessor", "sampling_params"]

# Loaded on first use: the entry point brings this package in while Python starts.
_MODULES = {
    "LegacyLogitsProcessor": "legacy",
    "LogitsProcessor": "processor",
    "sampling_params": "params",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'samplerkit_trtllm' has no attribute {name!r}")
        return getattr(import_module(f"samplerkit_trtllm.{_MODULES[name]}"), name)
