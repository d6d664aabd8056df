"""Histories as arrays that the CPU kernels can read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samplerkit.arrays import History, Ids

_KERNEL_TYPES = {np.dtype(np.int32), np.dtype(np.int64)}
_COMPARED_TOKENS = 32
NOT_A_HISTORY = "a history should be a one-dimensional sequence of integer ids"
EMPTY: Ids = np.zeros(0, np.int32)


class TokenBuffer:
    """A history that grows, for an engine that hands over lists: only new ids are converted."""

    def __init__(self, dtype: type = np.int64) -> None:
        self.length = 0
        self._ids: Ids = np.zeros(0, dtype)

    def write(self, start: int, ids: Sequence[int] | Ids) -> Ids:
        """Put `ids` in place of all from `start` on. Returns the history, valid until then."""
        self.length = end = start + len(ids)
        if end > len(self._ids):
            grown = np.empty(end + end // 8 + 64, self._ids.dtype)
            grown[:start] = self._ids[:start]
            self._ids = grown
        self._ids[start:end] = ids
        return self._ids[:end]

    def is_all_in(self, history: Ids) -> bool:
        """Whether `history` starts with all of these ids."""
        return np.array_equal(self._ids[: self.length], history[: self.length])

    def is_start_of(self, tokens: list[int]) -> bool:
        """Compares both ends only, so that the cost does not grow with the history."""
        head = slice(0, min(_COMPARED_TOKENS, self.length))
        tail = slice(max(self.length - _COMPARED_TOKENS, 0), self.length)
        return all(self._ids[part].tolist() == tokens[part] for part in (head, tail))


class HistoryReader:
    """Reads arrays and tensors where they lie. Of a list it converts only what is new."""

    def __init__(self) -> None:
        self._seen: list[int] = []
        self._buffer = TokenBuffer(np.int32)

    def read(self, history: History) -> Ids:
        if type(history) is np.ndarray:
            array = history
        elif isinstance(history, list):
            return self._read_list(history)
        else:
            array = history.numpy(force=True) if hasattr(history, "numpy") else np.asarray(history)
        if array.dtype in _KERNEL_TYPES and array.strides == (array.itemsize,):
            return array
        if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size):
            raise ValueError(NOT_A_HISTORY)
        return np.ascontiguousarray(array, None if array.dtype in _KERNEL_TYPES else np.int64)

    def _read_list(self, history: list[int]) -> Ids:
        known = len(self._seen)
        new = history[known:]
        self._seen += new
        # Comparing two lists of the same objects is far faster than converting one.
        if self._seen != history:
            known, new, self._seen, self._buffer = 0, history, history.copy(), TokenBuffer(np.int32)
        if len(new) == 1 and type(new[0]) is int and abs(new[0]) < 2**31:
            return self._buffer.write(known, new)
        return self._buffer.write(known, self._convert(new))

    def _convert(self, ids: list[int]) -> Ids:
        try:
            wide = self.read(np.array(ids))
        except ValueError:
            self._seen = []
            raise
        # An id beyond int32 must not wrap around into the vocabulary.
        return np.where(wide.astype(np.int32) == wide, wide, -1)
