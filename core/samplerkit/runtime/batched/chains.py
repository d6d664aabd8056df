"""The batch behind `apply`: a chain and a history for each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from samplerkit.arrays import Histories, Ids
from samplerkit.backends.layout import PLACE_WIDTH, START
from samplerkit.backends.plain.hits import Hits
from samplerkit.backends.plain.rows import Rows
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.batch import Batch
from samplerkit.runtime.batched.chain_memory import ChainMemory, Member
from samplerkit.runtime.batched.chain_table import ChainTable, host_finder
from samplerkit.runtime.batched.located import Located, locate
from samplerkit.runtime.batched.table import Stage
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.history import EMPTY
from samplerkit.steps import Step


@dataclass
class ChainBatch(Batch):
    """Each row is its own slot."""

    table: ChainTable
    histories: Located

    def run_plain(self) -> None:
        """Every step in its plain form, against which the tuned kernels are checked."""
        for stage in self.table.stages:
            (step,) = stage.steps
            self.run_in_torch(step, stage.number, stage.most_slots)

    def run_fused(self, stage: Stage, inputs: launches.Inputs) -> None:
        stateful = [step for step in stage.steps if step.stateful]
        if not stateful:
            return super().run_fused(stage, inputs)
        rows = sorted(row for step in stateful for row in self.table.slots_in(step, stage.number))
        memory = self._memory_of(rows)
        lines = memory.pack()
        super().run_fused(stage, inputs._replace(memory=lines))
        memory.unpack(lines)

    def run_history_kernels(self, stage: Stage) -> bool:
        if self.histories.tokens is not None:
            return super().run_history_kernels(stage)
        if (kernels := host_finder(step := stage.steps[0])) is None:
            return False
        vocab_size, places, amounts = self.logits.shape[1], [], []
        arrays, chains = self.histories.arrays, self.histories.chains
        for row in self.table.slots_in(step, stage.number):
            # A chain that has failed in an earlier stage has lost its steps.
            if (chain := chains[row]) is None or chain.error is not None:
                continue
            tokens, row_amounts = kernels.find(arrays[row], chain, vocab_size)
            if len(tokens):
                places.append(tokens + row * vocab_size)
                amounts.append(row_amounts)
        if places:
            device, records = self.logits.device, self.table.records_for(step)
            moved = (upload(np.concatenate(parts), device) for parts in (places, amounts))
            kernels.scatter(self.logits, Hits(next(moved), next(moved), records, vocab_size))
        return True

    def read_history(self, step: Step, stage: int, rows: Rows, picked: Tensor) -> Tensor:
        if self.histories.tokens is not None:
            return super().read_history(step, stage, rows, picked)
        members = self.memory(step, stage).members[rows.span.start : rows.span.stop]
        ids = np.full((len(members), max(self.longest, 1)), -1, np.int64)
        for line, member in zip(ids, members, strict=True):
            line[len(line) - len(member.history) :] = member.history
        return upload(ids, rows.logits.device)

    def memory(self, step: Step, stage: int) -> ChainMemory:
        return self._memory_of(self.table.slots_in(step, stage))

    def chain_of(self, record: int) -> Chain | None:
        return self.histories.chains[record]

    @cached_property
    def record_numbers(self) -> Tensor:
        return self.inputs.slots

    def _memory_of(self, rows: list[int]) -> ChainMemory:
        chains, lengths, tokens, starts, arrays = self.histories
        members = [
            Member(chain, lengths[row], arrays[row], 0)
            if tokens is None
            else Member(chain, lengths[row], EMPTY, int(starts[row]))
            for row in rows
            if (chain := chains[row]) is not None
        ]
        return ChainMemory(members, self.logits, tokens)


def run_batch(
    logits: Tensor, histories: Histories, chains: Sequence[Chain | None], fuse: bool
) -> None:
    """`fuse` says whether to use the Triton kernels."""
    batch = make_batch(logits, histories, chains, fuse)
    batch.run(batch.table.stages)


def make_batch(
    logits: Tensor, histories: Histories, chains: Sequence[Chain | None], fuse: bool
) -> ChainBatch:
    return _batch_of(logits, locate(histories, chains, logits.device if fuse else None), fuse)


def run_plain_step(step: Step, logits: Tensor, history: Ids, length: int, chain: Chain) -> None:
    """Run one step of a chain on one row, in torch."""
    batch = _batch_of(logits, Located([chain], [length], arrays=[history]), fuse=False)
    batch.run_in_torch(step, batch.table.stage_of(step, 0), 1)


def _batch_of(logits: Tensor, histories: Located, fuse: bool) -> ChainBatch:
    """Only the rows' positions and places are sent at each call, in one upload."""
    rows, tokens = len(histories.chains), histories.tokens
    table = ChainTable.of(histories.chains, logits, fuse, on_host=tokens is None)
    words = np.concatenate([histories.lengths, table.places.ravel()], dtype=np.int64)
    words[:rows] -= 1
    if tokens is not None:
        words[rows + START :: PLACE_WIDTH] = histories.starts
    moved, zeros = upload(words, logits.device), table.zeros
    inputs = launches.Inputs(
        cache=zeros,
        memory=zeros,
        parts=zeros,
        places=moved.as_strided((rows, PLACE_WIDTH), (PLACE_WIDTH, 1), rows),
        tokens=zeros if tokens is None else tokens,
        slots=table.slots,
        positions=moved.narrow(0, 0, rows),
        input_ids=zeros,
        draft_numbers=zeros,
        lengths=zeros,
        records=table.records,
        resident_tables=table.resident_tables,
        spilled_tables=table.spilled_tables,
    )
    return ChainBatch(logits, table, inputs, max(histories.lengths, default=0), histories)
