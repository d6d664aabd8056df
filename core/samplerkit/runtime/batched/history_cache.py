"""Which part of the device's cache of histories is whose. `backends/gpu/history.py` fills it."""

import numpy as np
import torch

from samplerkit.arrays import Ids
from samplerkit.backends.layout import CAPACITY, COPY

CACHE_BYTES = 16 << 20
_LEAST_SPARE = 512


class HistoryCache:
    """A slot with too little room reads the rest from the engine's buffer: slower, but as right."""

    def __init__(self, places: Ids, device: torch.device) -> None:
        self.words = torch.empty(CACHE_BYTES // 4, dtype=torch.int32, device=device)
        self._places = places
        # The room that each slot has asked for, which may be more than it got.
        self.asked = np.zeros(len(places), np.int64)
        self._end = 0

    def drop(self, slots: Ids | slice) -> None:
        self.asked[slots] = self._places[slots, CAPACITY] = 0

    def make_room(self, slots: Ids, lengths: Ids) -> bool:
        """Give the slots whose histories have outgrown their places new ones. True if any had."""
        moves = lengths > self.asked[slots]
        if not moves.any():
            return False
        sizes, size = lengths.astype(np.int64) * 5 // 4 + _LEAST_SPARE, len(self.words)
        if self._end + sizes[moves].sum() > size:
            # No engine says when a request ends. Those that go on fill their copies again.
            unused = self._end - self._places[slots[~moves], CAPACITY].sum()
            if unused > size // 4:
                self.drop(slice(None))
                self._end, moves[:] = 0, True
        slots, sizes = slots[moves], sizes[moves]
        ends = np.minimum(self._end + sizes.cumsum(), size)
        capacities = np.diff(ends, prepend=self._end)
        self.asked[slots] = sizes
        self._places[slots, COPY], self._places[slots, CAPACITY] = ends - capacities, capacities
        self.words.narrow(0, self._end, int(capacities.sum())).zero_()
        self._end = int(ends[-1])
        return True
