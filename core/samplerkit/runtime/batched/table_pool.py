"""Token tables that stay on the device from step to step, within a fixed size."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.plain.transfer import write

POOL_BYTES = 8 << 20
# The tables start with this. It is what a row reads if it has none: empty, in any step's format.
NO_TABLE: Ids = np.zeros(16, np.int32)

# Makes so many int32 words of host memory that the device can address. They are never freed.
HostMemory: TypeAlias = Callable[[int], Tensor]


class TablePool:
    """Tables go into `near`, on the device; and what does not fit there into `far`, on the host.

    Both are written through the device's stream, and so only after earlier steps have read them.
    """

    def __init__(self, device: torch.device, host_memory: HostMemory) -> None:
        self.near = self.far = torch.empty(POOL_BYTES // 4, dtype=torch.int32, device=device)
        write(self.near, 0, NO_TABLE)
        self._host_memory = host_memory
        self._starts: dict[int, int] = {}
        # Holding the arrays keeps their ids from being used again.
        self._held: dict[int, Ids] = {}
        self._near_end, self._far_end, self._far_size = len(NO_TABLE), 0, 0

    def place(self, tables: Mapping[int, Ids]) -> dict[int, int]:
        """Where each of the tables starts, by its `id`. Any others may be overwritten."""
        new = sum(len(table) for key, table in tables.items() if key not in self._starts)
        if self._near_end + new > len(self.near):
            near = (key for key in tables if self._starts.get(key, len(self.near)) < len(self.near))
            unused = self._near_end - sum(len(tables[key]) for key in near)
            if unused > len(self.near) // 4 or self._far_end + new > self._far_size:
                self._starts, self._held = {}, {}
                self._near_end, self._far_end = len(NO_TABLE), 0
        missing = sorted(tables.keys() - self._starts.keys(), key=lambda key: len(tables[key]))
        for number, key in enumerate(missing):
            table = self._held[key] = tables[key]
            if self._near_end + len(table) <= len(self.near):
                self._starts[key] = self._near_end
                self._near_end = write(self.near, self._near_end, table)
                continue
            if not self._far_end:
                self._reserve_far(sum(len(tables[key]) for key in missing[number:]))
            self._starts[key] = len(self.near) + self._far_end
            self._far_end = write(self.far, self._far_end, table)
        return self._starts

    def _reserve_far(self, size: int) -> None:
        """With room to spare, so that the next table does not send them all again."""
        if 2 * size > self._far_size:
            self._far_size = 1 << (2 * size).bit_length()
            self.far = self._host_memory(self._far_size)
