"""Ids as a string with one character for each, which Python can search at the speed of C."""

import operator
import struct
import sys
from typing import Any, Protocol

import numpy as np

from samplerkit.arrays import Ids

# No vocabulary is this large. Ids that are no character, as an image's, share those from here on.
_OTHER_IDS = 0x100000
_OTHER_COUNT = 65_521


class Tokens(Protocol):
    """A list, tuple, array or tensor of ids."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Any: ...


def as_string(tokens: Any) -> str:
    ids = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    try:
        return struct.pack(f"<{len(ids)}I", *ids).decode("utf-32-le", "surrogatepass")
    except (struct.error, TypeError, UnicodeDecodeError):
        return "".join(map(_character, ids))


def as_ids(string: str) -> Ids:
    # numpy holds a string as code points, also those that no encoding allows.
    return np.array([string]).view(np.int32)[: len(string)]


def _character(token: Any) -> str:
    try:
        number = operator.index(token)
    except TypeError:
        kind = type(token).__name__
        raise ValueError(f"tokens should be a flat sequence of integer ids; got a {kind}") from None
    return chr(number if 0 <= number <= sys.maxunicode else _OTHER_IDS + number % _OTHER_COUNT)
