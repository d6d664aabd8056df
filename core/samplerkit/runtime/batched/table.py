"""The records and token tables of a batch's requests, on the device."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.layout import STAGE, TABLE
from samplerkit.backends.plain.records import StepRecords
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime.batched.record_format import record_format
from samplerkit.runtime.chain import Chain
from samplerkit.steps import Step
from samplerkit.steps.registry import registry

# What a step reads for a row that does not run it: an empty table, in any step's format.
_NO_TABLE: Ids = np.zeros(16, np.int32)


class Table:
    """A record per slot. An empty slot, and the extra one at the end, run no step."""

    def __init__(
        self,
        chains: Sequence[Chain | None],
        device: torch.device,
        fuse: bool,
        previous: Table | None = None,
    ) -> None:
        """With a `previous` table, only the token tables that it lacks are sent to the device."""
        known = registry()
        self.format = record_format(known, fuse)
        self.chains, self.idle_slot = chains, len(chains)
        self._host = np.array([*map(self.format.record, chains), self.format.idle])

        # By identity. Holding the arrays keeps their ids from being used again.
        tables = [chain.tables if chain else {} for chain in chains]
        self._pool = {id(_NO_TABLE): _NO_TABLE} | {id(t): t for own in tables for t in own.values()}
        sizes = [len(table) for table in self._pool.values()]
        self._starts = dict(zip(self._pool, accumulate(sizes, initial=0), strict=False))
        for name in set().union(*tables):
            column = self.format.block_starts[known.by_name[name]] + TABLE
            self._host[:-1, column] = [self._starts[id(own.get(name, _NO_TABLE))] for own in tables]

        if previous is None:
            both = upload(np.concatenate([self._host.ravel(), *self._pool.values()]), device)
            self.records = both.narrow(0, 0, self._host.size).view(self._host.shape)
            self.tables = both.narrow(0, self._host.size, sum(sizes))
        else:
            self.records = upload(self._host, device)
            self.tables = previous._tables_for(self._pool)

        stages = self._host[:, self.format.stage_columns]
        self._stages = np.unique(stages[stages >= 0])
        self._runs = (stages[None] == self._stages[:, None, None]).any(2)

    def stages(self, slots: Ids) -> list[tuple[int, int]]:
        """The stages that these slots need, in order, each with the number of slots in it."""
        counts = self._runs.take(slots, axis=1).sum(1).tolist()
        return [pair for pair in zip(self._stages.tolist(), counts, strict=True) if pair[1]]

    def stage_of(self, step: Step, slot: int) -> int:
        return int(self._host[slot, self.format.block_starts[step] + STAGE])

    def slots_in(self, stage: int) -> list[int]:
        column = self.format.block_starts[self.format.step_in(stage)] + STAGE
        return [*np.flatnonzero(self._host[:, column] == stage).tolist()]

    def records_for(self, step: Step) -> StepRecords:
        tables = {self._starts[key]: table for key, table in self._pool.items()}
        return StepRecords(self.records, self.tables, self.format.columns[step], self._host, tables)

    def _tables_for(self, pool: dict[int, Ids]) -> Tensor:
        if [*pool] == [*self._pool]:
            return self.tables
        parts = [
            self.tables.narrow(0, self._starts[key], len(table))
            if key in self._starts
            else upload(table, self.tables.device)
            for key, table in pool.items()
        ]
        return torch.cat(parts)
