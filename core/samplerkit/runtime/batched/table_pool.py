"""Token tables that stay on the device from step to step, within a fixed size."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.plain.transfer import write

POOL_BYTES = 8 << 20
# Each rewind leaves a table of a few words, and a full pool of those would be a burden to the host.
_MOST_UNUSED = 4096
# The tables start with this. It is what a row reads if it has none: empty, in any step's format.
NO_TABLE: Ids = np.zeros(16, np.int32)

# Makes so many int32 words of host memory that the device can address. They are never freed.
HostMemory: TypeAlias = Callable[[int], Tensor]


class TablePool:
    """Tables are `resident` on the device, or `spilled` to the host if they do not fit there.

    Both are written through the device's stream, and so only after earlier steps have read them.
    """

    def __init__(self, device: torch.device, host_memory: HostMemory) -> None:
        self.resident = self.spilled = torch.empty(
            POOL_BYTES // 4, dtype=torch.int32, device=device
        )
        write(self.resident, 0, NO_TABLE)
        self._host_memory = host_memory
        # How often it has started afresh, which moves every table.
        self.restarts = 0
        self._starts: dict[int, int] = {}
        # Holding the arrays keeps their ids from being used again.
        self._held: dict[int, Ids] = {}
        self._resident_end, self._spilled_end, self._spilled_size = len(NO_TABLE), 0, 0

    def place(self, tables: Mapping[int, Ids]) -> dict[int, int]:
        """Where each of the tables starts, by its `id`. Any others may be overwritten."""
        new = sum(len(table) for key, table in tables.items() if key not in self._starts)
        if len(self._held) > len(tables) + _MOST_UNUSED:
            self._start_afresh()
        elif self._resident_end + new > len(self.resident):
            resident = (
                key
                for key in tables
                if self._starts.get(key, len(self.resident)) < len(self.resident)
            )
            unused = self._resident_end - sum(len(tables[key]) for key in resident)
            if unused > len(self.resident) // 4 or self._spilled_end + new > self._spilled_size:
                self._start_afresh()
        missing = sorted(tables.keys() - self._starts.keys(), key=lambda key: len(tables[key]))
        for number, key in enumerate(missing):
            table = self._held[key] = tables[key]
            if self._resident_end + len(table) <= len(self.resident):
                self._starts[key] = self._resident_end
                self._resident_end = write(self.resident, self._resident_end, table)
                continue
            if not self._spilled_end:
                self._reserve_spilled(sum(len(tables[key]) for key in missing[number:]))
            self._starts[key] = len(self.resident) + self._spilled_end
            self._spilled_end = write(self.spilled, self._spilled_end, table)
        return self._starts

    def _start_afresh(self) -> None:
        self.restarts += 1
        self._starts, self._held = {}, {}
        self._resident_end, self._spilled_end = len(NO_TABLE), 0

    def _reserve_spilled(self, size: int) -> None:
        """With room to spare, so that the next table does not send them all again."""
        if 2 * size > self._spilled_size:
            self._spilled_size = 1 << (2 * size).bit_length()
            self.spilled = self._host_memory(self._spilled_size)
