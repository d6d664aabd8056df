"""numba's decorator as the kernels use it."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from samplerkit.arrays import Ids

logger = logging.getLogger("samplerkit")

Function = TypeVar("Function", bound=Callable[..., Any])
# A float to the caller, and a float32 within a kernel.
Real = float | np.float32

BOOL = types.boolean
INT = types.int64
FLOAT = types.float64
FLOAT32 = types.float32
LOGITS = types.float32[::1]
DOUBLES = types.float64[::1]
INDICES = types.int64[::1]
# Read-only, because such a signature takes writable arrays too.
IDS32 = types.Array(types.int32, 1, "C", readonly=True)
IDS64 = types.Array(types.int64, 1, "C", readonly=True)

_ROOT, _SOURCES = Path(__file__).parents[2], ("backends", "steps", "text")

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def kernel(*signatures: tuple[Any, ...], exact: bool = False) -> Callable[[Function], Function]:
    """Compile now, for these argument types only, so that nothing compiles while serving."""
    options = _OPTIONS | ({"fastmath": False} if exact else {})

    def compile_now(function: Function) -> Function:
        # numba names its files after this. By itself it notices a change only in the kernel's own
        # file, and after an upgrade would run old code on tables of a new format.
        function.__qualname__ = f"{function.__name__}_{_digest_of_sources()}"
        try:
            return cast(Function, numba.njit([*signatures], cache=True, **options)(function))
        except Exception as error:  # The cache is read-only, full or damaged.
            _warn_once(type(error).__name__)
            return cast(Function, numba.njit([*signatures], **options)(function))

    return compile_now


@cache
def _digest_of_sources() -> str:
    """Of the packages from which kernels take code or constants."""
    files = sorted(file for name in _SOURCES for file in (_ROOT / name).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


@cache
def _warn_once(error: str) -> None:
    logger.warning(
        "samplerkit cannot use numba's cache (%s), so it compiles its kernels at each start. "
        "Set NUMBA_CACHE_DIR to an empty folder that can be written.",
        error,
    )


def inline(function: Function) -> Function:
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


@inline
def in_token_set(table: Ids, start: int, token: int) -> bool:
    """For a token from 0 up, and a set of `text/token_set.py` at `start` in the table."""
    return bool(token >> 5 < table[start] and table[start + 1 + (token >> 5)] >> (token & 31) & 1)


def _select(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    return FLOAT32(BOOL, FLOAT32, FLOAT32), emit


def _smaller(_: Any, one: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 2)
        minimum = builder.module.declare_intrinsic("llvm.minnum", [ir.FloatType()], kind)
        return builder.call(minimum, arguments)

    return FLOAT32(FLOAT32, FLOAT32), emit


def _power_of_two(_: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        biased = builder.add(builder.fptosi(arguments[0], word), word(127))
        return builder.bitcast(builder.shl(biased, word(23)), ir.FloatType())

    return FLOAT32(FLOAT32), emit


# A choice without a branch, which would keep a loop from being vectorised.
select: Callable[[Any, Any, Any], np.float32] = intrinsic(_select)
# For masking in place: LLVM would turn a `select` there into masked stores, six times slower.
smaller: Callable[[Any, Any], np.float32] = intrinsic(_smaller)
# For a whole exponent from -126 to 127.
power_of_two: Callable[[Any], np.float32] = intrinsic(_power_of_two)
