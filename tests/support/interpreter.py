"""Makes Triton's interpreter several times faster on kernels that call many functions."""

from triton.runtime import interpreter

_patch_language, _launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
_patched = set()


def _patch_once(function):
    """It patches the language anew for each call. Once for each module of a launch is enough."""
    if function.__module__ not in _patched:
        _patched.add(function.__module__)
        return _patch_language(function)


def _launch_afresh(*args, **kwargs):
    _patched.clear()
    return _launch(*args, **kwargs)


interpreter._patch_lang, interpreter.GridExecutor.__call__ = _patch_once, _launch_afresh
