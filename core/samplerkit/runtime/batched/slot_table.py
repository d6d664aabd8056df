"""A table that lasts, in which admitting or ending a request rewrites only its own slot."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends import layout
from samplerkit.backends.plain.transfer import upload, write_rows
from samplerkit.reply.parts import Part
from samplerkit.runtime.batched.record_format import Turns
from samplerkit.runtime.batched.table import Stage, Table
from samplerkit.runtime.batched.table_pool import TablePool
from samplerkit.runtime.chain import Chain
from samplerkit.text.token_set import token_set

_NO_TURNS: Turns = frozenset()


class SlotTable(Table):
    def __init__(
        self, slots: int, device: torch.device, fuse: bool, pool: TablePool, scratch: Tensor
    ) -> None:
        super().__init__(slots, fuse, len(Part), scratch)
        self._pool, self._tables = pool, {}
        # A copy, since on a CPU the tensor would share the array.
        self.records = upload(self._host.copy(), device)
        self._turns = [_NO_TURNS] * slots
        # For each slot, the tables of each of its records.
        self._owned: dict[int, list[dict[str, Ids]]] = {}
        # By `id`: the tables that any slot has, and how often.
        self._live: dict[int, Ids] = {}
        self._uses: Counter[int] = Counter()

    def stages(self, slots: Ids) -> list[Stage]:
        return self.stages_of(map(self._turns.__getitem__, slots.tolist()))

    def update(self, chains: Mapping[int, Chain | None]) -> None:
        for slot, chain in chains.items():
            self._clear(slot)
            if chain is not None:
                self._fill(slot, chain)
        restarts = self._pool.restarts
        starts, changed = self._pool.place(self._live), {*chains}
        if self._pool.restarts != restarts:
            changed |= self._owned.keys()
        self._tables = {starts[key]: table for key, table in self._live.items()}
        self.resident_tables, self.spilled_tables = self._pool.resident, self._pool.spilled
        for slot in changed:
            owned = self._owned.get(slot, ())
            for record, tables in zip(self._records_of(slot), owned, strict=False):
                for name, table in tables.items():
                    record[self.format.table_columns[name]] = starts[id(table)]
        numbers = [slot * len(Part) + part for slot in changed for part in Part]
        write_rows(self.records, self._host, numbers)

    def _records_of(self, slot: int) -> Ids:
        return self._host[slot * len(Part) : (slot + 1) * len(Part)]

    def _clear(self, slot: int) -> None:
        self._records_of(slot)[:], self._turns[slot] = self.format.idle, _NO_TURNS
        for tables in self._owned.pop(slot, ()):
            for key in map(id, tables.values()):
                self._uses[key] -= 1
                if not self._uses[key]:
                    del self._uses[key], self._live[key]

    def _fill(self, slot: int, chain: Chain) -> None:
        has_parts = len(chain.recipe.samplers) > 1
        parts = [chain.in_part(part) for part in Part] if has_parts else [chain]
        own, records = _own_tables(chain), self._records_of(slot)
        for record, each in zip(records, parts, strict=False):
            self.format.write(record, each)
        records[0, layout.RECORD_COUNT] = len(parts)
        records[0, layout.ENDS_LENGTH] = len(own.get(layout.ENDS_TABLE, ()))
        records[0, layout.RETRY_LENGTH] = len(own.get(layout.RETRY_TABLE, ()))
        turns = [self.format.turns(each) for each in parts]
        self._turns[slot] = turns[0] if len(turns) == 1 else _NO_TURNS.union(*turns)
        self._owned[slot] = [{**each.tables, **own} for each in parts]
        for tables in self._owned[slot]:
            for table in tables.values():
                self._live[id(table)] = table
                self._uses[id(table)] += 1


def _own_tables(chain: Chain) -> dict[str, Ids]:
    tables = {layout.PARTS_TABLE: chain.recipe.parts, layout.ENDS_TABLE: chain.recipe.answer_ends}
    if chain.embedded is not None:
        tables[layout.EMBEDDED_TABLE] = token_set(np.flatnonzero(chain.embedded))
    if chain.retry is not None:
        tables[layout.RETRY_TABLE] = np.append(chain.retry[:1], np.unique(chain.retry[1:]))
    return {name: table for name, table in tables.items() if table is not None and len(table)}
