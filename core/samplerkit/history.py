"""A request's history as an array that the host kernels can read."""

from __future__ import annotations

import numpy as np

from samplerkit.arrays import History, Ids

_KERNEL_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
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
        if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size):
            raise ValueError("a history should be a one-dimensional sequence of integer ids")
        return np.ascontiguousarray(array, None if array.dtype in _KERNEL_TYPES else np.int64)

    def _read_list(self, history: list[int]) -> Ids:
        known, length = len(self._seen), len(history)
        self._seen += history[known:]
        # Comparing two lists of the same objects is 30 times faster than converting one.
        if self._seen != history:
            known, self._seen, self._buffer = 0, history.copy(), EMPTY
        if length > len(self._buffer):
            grown = np.empty(length + length // 8 + 64, np.int32)
            grown[:known] = self._buffer[:known]
            self._buffer = grown
        try:
            new = self.read(np.array(history[known:]))
        except ValueError:
            self._seen = []
            raise
        narrow = new.astype(np.int32)
        # An id beyond int32 must not wrap around into the vocabulary.
        narrow[narrow != new] = -1
        self._buffer[known:length] = narrow
        return self._buffer[:length]
