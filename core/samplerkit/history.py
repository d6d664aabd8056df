"""A request's history as an array that the host kernels can read."""

from __future__ import annotations

import numpy as np

from samplerkit.arrays import History, Ids

_KERNEL_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
NOT_A_HISTORY = "a history should be a one-dimensional sequence of integer ids"
EMPTY: Ids = np.zeros(0, np.int32)


class HistoryReader:
    """Reads arrays and tensors where they lie. Of a list it converts only what is new."""

    def __init__(self) -> None:
        self._seen: list[int] = []
        self._buffer = EMPTY

    def read(self, history: History) -> Ids:
        if isinstance(history, list):
            return self._read_list(history)
        array = history.numpy(force=True) if hasattr(history, "numpy") else np.asarray(history)
        if array.dtype in _KERNEL_TYPES and array.strides == (array.itemsize,):
            return array
        if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size):
            raise ValueError(NOT_A_HISTORY)
        return np.ascontiguousarray(array, None if array.dtype in _KERNEL_TYPES else np.int64)

    def _read_list(self, history: list[int]) -> Ids:
        known, length = len(self._seen), len(history)
        self._seen += history[known:]
        # Comparing two lists of the same objects is far faster than converting one.
        if self._seen != history:
            known, self._seen, self._buffer = 0, history.copy(), EMPTY
        if length > len(self._buffer):
            grown = np.empty(length + length // 8 + 64, np.int32)
            grown[:known] = self._buffer[:known]
            self._buffer = grown
        if length == known + 1 and type(history[-1]) is int and abs(history[-1]) < 2**31:
            self._buffer[known] = history[-1]
        else:
            self._buffer[known:length] = self._convert(history[known:])
        return self._buffer[:length]

    def _convert(self, ids: list[int]) -> Ids:
        try:
            wide = self.read(np.array(ids))
        except ValueError:
            self._seen = []
            raise
        # An id beyond int32 must not wrap around into the vocabulary.
        return np.where(wide.astype(np.int32) == wide, wide, -1)
