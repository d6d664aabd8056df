"""Part of a list or an array of ids, as the kernels read it."""

import operator
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

import numpy as np


class Tokens(Protocol):
    """A list, tuple, array or tensor of ids."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Any: ...


def packed(ids: Any) -> bytes:
    """As int64. From a list, this is twice as fast as making an array."""
    if type(ids) is not list:
        if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind == "i":
            return ids.astype(np.int64, copy=False).tobytes()
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
    try:
        return _packer(len(ids))(*ids)
    except (struct.error, TypeError):
        return _packer(len(ids))(*map(_in_64_bits, ids))


@lru_cache(maxsize=16)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


def _in_64_bits(token: Any) -> int:
    try:
        number = operator.index(token)
    except TypeError:
        kind = type(token).__name__
        raise ValueError(f"tokens should be a flat sequence of integer ids; got a {kind}") from None
    # The hash of the number itself would be that of a small id.
    return number if -(2**63) <= number < 2**63 else hash(hex(number))
