"""The records and token tables of a batch's requests, on the device."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np
import torch

from samplerkit.arrays import Ids
from samplerkit.backends.layout import STAGE
from samplerkit.backends.plain.records import StepRecords
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime.batched.record_format import record_format
from samplerkit.runtime.batched.table_pool import NO_TABLE, TablePool
from samplerkit.runtime.chain import Chain
from samplerkit.steps import Step
from samplerkit.steps.registry import registry


class Table:
    """A record per slot. An empty slot, and the extra one at the end, run no step."""

    def __init__(
        self,
        chains: Sequence[Chain | None],
        device: torch.device,
        fuse: bool,
        pool: TablePool | None = None,
        on_host: Collection[str] = (),
    ) -> None:
        """With a `pool`, only the token tables that it lacks are sent to the device. Those of the
        steps that are `on_host` never are.
        """
        self.format = record_format(registry(), fuse)
        self.chains, self.idle_slot = chains, len(chains)
        self._host = np.array([*map(self.format.record, chains), self.format.idle])

        owned = [chain.tables if chain else {} for chain in chains]
        names = sorted(set().union(*owned).difference(on_host))
        tables = {id(own[name]): own[name] for name in names for own in owned if name in own}
        if pool is None:
            sizes = accumulate(map(len, tables.values()), initial=len(NO_TABLE))
            starts = dict(zip(tables, sizes, strict=False))
        else:
            starts = pool.place(tables)
        self._tables = {starts[key]: table for key, table in tables.items()}
        for name in names:
            column = [starts[id(own[name])] if name in own else 0 for own in owned]
            self._host[:-1, self.format.table_columns[name]] = column

        if pool is None:
            both = upload(np.concatenate([self._host.ravel(), NO_TABLE, *tables.values()]), device)
            self.records = both.narrow(0, 0, self._host.size).view(self._host.shape)
            self.resident_tables = self.spilled_tables = both.narrow(
                0, self._host.size, len(both) - self._host.size
            )
        else:
            self.records, self.resident_tables, self.spilled_tables = (
                upload(self._host, device),
                pool.resident,
                pool.spilled,
            )

        stages = self._host[:, self.format.stage_columns]
        self._stages = np.unique(stages[stages >= 0])
        in_stage = stages[None] == self._stages[:, None, None]
        self._runs = in_stage.any(2)
        self._branches: dict[int, frozenset[int]] = {}
        self._steps = {
            stage: [self.format.steps[number] for number in np.flatnonzero(steps)]
            for stage, steps in zip(self._stages.tolist(), in_stage.any(1), strict=True)
        }

    def stages(self, slots: Ids) -> list[tuple[int, int]]:
        """The stages that these slots need, in order, each with the number of slots in it."""
        counts = self._runs.take(slots, axis=1).sum(1).tolist()
        return [pair for pair in zip(self._stages.tolist(), counts, strict=True) if pair[1]]

    def steps_in(self, stage: int) -> list[Step]:
        return self._steps[stage]

    def branches_in(self, stage: int) -> frozenset[int]:
        """The codes that the slots' steps have in a stage of the fused kernels."""
        if stage not in self._branches:
            in_stage = self._host[:, self.format.stage_columns] == stage
            codes = self._host[:, self.format.branch_columns][in_stage]
            self._branches[stage] = frozenset(codes.tolist())
        return self._branches[stage]

    def stage_of(self, step: Step, slot: int) -> int:
        return int(self._host[slot, self.format.block_starts[step] + STAGE])

    def slots_in(self, step: Step, stage: int) -> list[int]:
        column = self.format.block_starts[step] + STAGE
        return [*np.flatnonzero(self._host[:, column] == stage).tolist()]

    def records_for(self, step: Step) -> StepRecords:
        columns = self.format.columns[step]
        return StepRecords(
            self.records,
            self.resident_tables,
            self.spilled_tables,
            columns,
            self._host,
            self._tables,
        )
