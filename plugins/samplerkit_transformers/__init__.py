"""samplerkit for Hugging Face transformers."""

import lazy_loader

# Loaded on first use: the entry point imports this package, and must not import torch with it.
# The names are in __init__.pyi, which type checkers read too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
