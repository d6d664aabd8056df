"""Correct, fast token samplers for any inference engine."""

import lazy_loader

# Loaded on first use: engines import this package at start, whether or not they sample with it.
# The names are in __init__.pyi, which type checkers read too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
