"""numba's decorator as the kernels use it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import types

Function = TypeVar("Function", bound=Callable[..., Any])

INT = types.int64
FLOAT = types.float64
FLOAT32 = types.float32
LOGITS = types.float32[::1]
INDICES = types.int64[::1]
# Read-only, because such a signature takes writable arrays too.
IDS32 = types.Array(types.int32, 1, "C", readonly=True)
IDS64 = types.Array(types.int64, 1, "C", readonly=True)

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def kernel(*signatures: tuple[Any, ...], exact: bool = False) -> Callable[[Function], Function]:
    """Compile now, for these argument types only, so that nothing compiles while serving."""
    options = _OPTIONS | ({"fastmath": False} if exact else {})

    def compile_now(function: Function) -> Function:
        try:
            return cast(Function, numba.njit([*signatures], cache=True, **options)(function))
        except RuntimeError:
            # numba found no folder to cache in, as in a read-only container.
            return cast(Function, numba.njit([*signatures], **options)(function))

    return compile_now


def inline(function: Function) -> Function:
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
