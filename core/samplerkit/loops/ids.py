"""Part of a list or an array of ids, as the kernels read it."""

import operator
import struct
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Int64s = NDArray[np.int64]


class Tokens(Protocol):
    """A list, tuple, array or tensor of ids."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Any: ...


def read_ids(tokens: Tokens, start: int, end: int) -> Int64s:
    part = tokens[start:end]
    if type(part) is not list:
        if isinstance(part, np.ndarray) and part.ndim == 1 and part.dtype.kind == "i":
            return np.ascontiguousarray(part, np.int64)
        part = part.tolist() if hasattr(part, "tolist") else part
    try:
        # Twice as fast as np.array, which would also take floats and strings.
        return np.frombuffer(struct.pack(f"{len(part)}q", *part), np.int64)
    except (struct.error, TypeError):
        return np.array([_in_64_bits(token) for token in part], np.int64)


def _in_64_bits(token: Any) -> int:
    try:
        number = operator.index(token)
    except TypeError:
        kind = type(token).__name__
        raise ValueError(f"tokens should be a flat sequence of integer ids; got a {kind}") from None
    # The hash of the number itself would be that of a small id.
    return number if -(2**63) <= number < 2**63 else hash(hex(number))
