"""samplerkit in TensorRT-LLM. Tested against a stand-in only: see docs/engines/tensorrt-llm.md."""

import lazy_loader

# Loaded on first use: the entry point imports this package while Python starts.
# The names are in __init__.pyi, which type checkers read too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
