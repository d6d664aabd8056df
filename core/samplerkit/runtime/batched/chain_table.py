"""The table behind `apply`. It is made once for each set of chains, and kept with the first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from types import ModuleType
from weakref import WeakSet

import numpy as np
import torch

from samplerkit.backends.layout import LOG_P, MEMORY, PLACE_WIDTH
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime.batched.table import Table
from samplerkit.runtime.batched.table_pool import NO_TABLE
from samplerkit.runtime.chain import Chain
from samplerkit.steps import Step
from samplerkit.steps.registry import registry

# An engine may call for each request by itself. Only one of those keeps tables larger than this.
_MOST_WORDS_FOR_EACH = 1 << 15
_keeps_large_tables = WeakSet[Chain]()


class ChainTable(Table):
    """Each row is its own slot. `on_host` says that the histories are on the host."""

    def __init__(
        self,
        chains: Sequence[Chain | None],
        shape: torch.Size,
        device: torch.device,
        fuse: bool,
        on_host: bool,
    ) -> None:
        super().__init__(len(chains), fuse)
        running = {row: chain for row, chain in enumerate(chains) if chain is not None}
        for row, chain in running.items():
            self.format.write(self._host[row], chain)
        self.stages = self.stages_of(map(self.format.turns, running.values()))
        self._slots_in: dict[tuple[Step, int], list[int]] = {}

        # A list of banned strings has a table of a megabyte, which the host's kernel reads itself.
        steps = (step for stage in self.stages for step in stage.steps)
        unsent = {step.name for step in steps if fuse and on_host and host_finder(step)}
        owned = [
            (row, self.format.table_columns[name], table)
            for row, chain in running.items()
            for name, table in chain.tables.items()
            if name not in unsent
        ]
        tables = {id(table): table for _, _, table in owned}
        sizes = accumulate(map(len, tables.values()), initial=len(NO_TABLE))
        starts = dict(zip(tables, sizes, strict=False))
        self._tables = {starts[key]: table for key, table in tables.items()}
        for row, column, table in owned:
            self._host[row, column] = starts[id(table)]

        # One upload: the rows' slots as int64, a zero for each row, the records and the tables.
        slots, zeros = np.arange(len(chains), dtype=np.int64), np.zeros(len(chains), np.int32)
        heads = [slots.view(np.int32), zeros, self._host.ravel()]
        words = np.concatenate([*heads, NO_TABLE, *tables.values()])
        sizes_sent = [*map(len, heads), len(words) - sum(map(len, heads))]
        slot_words, self.zeros, records, sent = upload(words, device).split_with_sizes(sizes_sent)
        self.slots, self.records = slot_words.view(torch.int64), records.view(self._host.shape)
        self.resident_tables = self.spilled_tables = sent

        # The rows of a stage with a stateful step have its lines of memory, in their order.
        self.places = np.zeros((len(chains), PLACE_WIDTH), np.int64)
        lines: Counter[int] = Counter()
        for row, chain in running.items():
            if chain.stateful:
                stage = self.stage_of(chain.steps[-1], row)
                self.places[row, MEMORY] = lines[stage] * (LOG_P + 2 * shape[1])
                lines[stage] += 1

    @staticmethod
    def of(
        chains: Sequence[Chain | None], logits: torch.Tensor, fuse: bool, on_host: bool
    ) -> ChainTable:
        facts = logits.shape, logits.device, fuse, on_host
        if (first := next(filter(None, chains), None)) is None:
            return ChainTable(chains, *facts)
        key = [chain and chain.stamp for chain in chains], facts, registry()
        last: tuple[object, ChainTable] | None = first.last_table
        if last is not None and last[0] == key:
            return last[1]
        table = ChainTable(chains, *facts)
        if len(table.resident_tables) > _MOST_WORDS_FOR_EACH:
            _keep_only_for(first)
        first.last_table = key, table
        return table

    def stage_of(self, step: Step, slot: int) -> int:
        return int(self._host[slot, self.stage_column(step)])

    def slots_in(self, step: Step, stage: int) -> list[int]:
        if (step, stage) not in self._slots_in:
            runs = self._host[:, self.stage_column(step)] == stage
            self._slots_in[step, stage] = [*np.flatnonzero(runs).tolist()]
        return self._slots_in[step, stage]


def _keep_only_for(chain: Chain) -> None:
    for other in [*_keeps_large_tables]:
        other.last_table = None
    _keeps_large_tables.clear()
    _keeps_large_tables.add(chain)


def host_finder(step: Step) -> ModuleType | None:
    """Its `find` and `scatter`, for a history on the host, if it has them."""
    kernels = step.kernels("cpu") if step.reads_history else None
    return kernels if hasattr(kernels, "find") else None
