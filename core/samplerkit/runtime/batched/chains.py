"""The batch behind `apply`: a chain and a history for each row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Histories, History, Ids
from samplerkit.backends.layout import LOG_P, MEMORY, PLACE_WIDTH, START
from samplerkit.backends.plain.hits import Hits
from samplerkit.backends.plain.rows import Rows
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.batch import Batch
from samplerkit.runtime.batched.chain_memory import ChainMemory, Member
from samplerkit.runtime.batched.table import Table
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.history import NOT_A_HISTORY
from samplerkit.steps import Step


@dataclass
class ChainBatch(Batch):
    """Each row is its own slot. The histories are in `tokens`, or else in the members."""

    members: dict[int, Member]
    tokens: Tensor | None

    def run_plain(self) -> None:
        """Every step in its plain form, against which the tuned kernels are checked."""
        for stage, count in self.table.stages(np.arange(len(self.logits))):
            (step,) = self.table.steps_in(stage)
            self.run_in_torch(step, stage, count)

    def run_fused(self, stage: int, inputs: launches.Inputs) -> None:
        stateful = [step for step in self.table.steps_in(stage) if step.stateful]
        if not stateful:
            return super().run_fused(stage, inputs)
        rows = sorted(row for step in stateful for row in self.table.slots_in(step, stage))
        memory = ChainMemory([self.members[row] for row in rows], self.logits, self.tokens)
        lines = memory.pack()
        super().run_fused(stage, inputs._replace(memory=lines))
        memory.unpack(lines)

    def run_history_kernels(self, step: Step, stage: int) -> bool:
        if self.tokens is not None:
            return super().run_history_kernels(step, stage)
        if (kernels := _host_finder(step)) is None:
            return False
        vocab_size, places, amounts = self.logits.shape[1], [], []
        for row in self.table.slots_in(step, stage):
            member = self.members[row]
            tokens, row_amounts = kernels.find(member.history, member.chain, vocab_size)
            places.append(tokens + row * vocab_size)
            amounts.append(row_amounts)
        if any(map(len, places)):
            device, records = self.logits.device, self.table.records_for(step)
            moved = (upload(np.concatenate(parts), device) for parts in (places, amounts))
            kernels.scatter(self.logits, Hits(next(moved), next(moved), records, vocab_size))
        return True

    def read_history(self, step: Step, stage: int, rows: Rows, picked: Tensor) -> Tensor:
        if self.tokens is not None:
            return super().read_history(step, stage, rows, picked)
        members = self.memory(step, stage).members[rows.span.start : rows.span.stop]
        ids = np.full((len(members), max(self.longest, 1)), -1, np.int64)
        for line, member in zip(ids, members, strict=True):
            line[len(line) - len(member.history) :] = member.history
        return upload(ids, rows.logits.device)

    def memory(self, step: Step, stage: int) -> ChainMemory:
        members = [self.members[row] for row in self.table.slots_in(step, stage)]
        return ChainMemory(members, self.logits, self.tokens)

    @cached_property
    def sampling_slots(self) -> Tensor:
        return self.inputs.slots


def run_batch(
    logits: Tensor, histories: Histories, chains: Sequence[Chain | None], fuse: bool
) -> None:
    """`fuse` says whether to use the Triton kernels."""
    make_batch(logits, histories, chains, fuse).run(np.arange(len(chains)))


def make_batch(
    logits: Tensor, histories: Histories, chains: Sequence[Chain | None], fuse: bool
) -> ChainBatch:
    device = logits.device

    def kernels_can_read(history: object) -> bool:
        return fuse and isinstance(history, Tensor) and history.device == device

    if isinstance(histories, Tensor) and not kernels_can_read(histories):
        histories = histories.cpu()
    members: dict[int, Member] = {}
    to_read: dict[int, History] = {}
    rows = histories.unbind() if isinstance(histories, Tensor) else histories
    for row, (chain, history) in enumerate(zip(chains, rows, strict=True)):
        if chain is not None and history is not None:
            members[row] = Member(chain, len(history))
            if chain.reads_history and len(history):
                to_read[row] = history

    tokens = None
    if not any(map(kernels_can_read, to_read.values())):
        for row, history in to_read.items():
            members[row].history = members[row].chain.reader.read(history)
    else:
        tokens, starts = _joined(
            [
                _readable(history)
                if isinstance(history, Tensor) and history.device == device
                else upload(members[row].chain.reader.read(history).astype(np.int64), device)
                for row, history in to_read.items()
            ]
        )
        for row, start in zip(to_read, starts, strict=True):
            members[row].start = start
    running = [chain if row in members else None for row, chain in enumerate(chains)]
    # A list of banned strings has a table of a megabyte, which the host's kernel reads in place.
    steps = {step for member in members.values() for step in member.chain.steps}
    on_host = [step.name for step in steps if fuse and tokens is None and _host_finder(step)]
    return _batch_of(logits, Table(running, device, fuse, on_host=on_host), members, tokens)


def run_plain_step(step: Step, logits: Tensor, history: Ids, length: int, chain: Chain) -> None:
    """Run one step of a chain on one row, in torch."""
    table = Table([chain], logits.device, fuse=False)
    batch = _batch_of(logits, table, {0: Member(chain, length, history)}, None)
    batch.run_in_torch(step, table.stage_of(step, 0), 1)


def _batch_of(
    logits: Tensor, table: Table, members: dict[int, Member], tokens: Tensor | None
) -> ChainBatch:
    """One upload holds the rows' slots, positions and places, and the zeros for all else."""
    rows, line_width = len(logits), LOG_P + 2 * logits.shape[1]
    words = np.zeros((3 + PLACE_WIDTH, rows), np.int64)
    words[0], places = range(rows), words[3:].reshape(rows, PLACE_WIDTH)
    lines: Counter[int] = Counter()
    for row, member in members.items():
        words[1, row], places[row, START] = member.length - 1, member.start
        if member.chain.stateful and member.chain.steps:
            stage = table.stage_of(member.chain.steps[-1], row)
            places[row, MEMORY] = lines[stage] * line_width
            lines[stage] += 1
    moved = upload(words, logits.device)
    zeros = moved.select(0, 2).view(torch.int32)
    inputs = launches.Inputs(
        cache=zeros,
        memory=zeros,
        tokens=zeros if tokens is None else tokens,
        slots=moved.select(0, 0),
        positions=moved.select(0, 1),
        input_ids=zeros,
        draft_numbers=zeros,
        lengths=zeros,
        places=moved.narrow(0, 3, PLACE_WIDTH).view(rows, PLACE_WIDTH),
        records=table.records,
        resident_tables=table.resident_tables,
        spilled_tables=table.spilled_tables,
    )
    longest = max((member.length for member in members.values()), default=0)
    return ChainBatch(logits, table, inputs, longest, members, tokens)


def _host_finder(step: Step) -> ModuleType | None:
    """Its `find` and `scatter`, for a history on the host, if it has them."""
    kernels = step.kernels("cpu") if step.reads_history else None
    return kernels if hasattr(kernels, "find") else None


def _readable(history: Tensor) -> Tensor:
    if history.ndim != 1 or history.is_floating_point():
        raise ValueError(NOT_A_HISTORY)
    return history if history.dtype in (torch.int32, torch.int64) else history.long()


def _joined(parts: list[Tensor]) -> tuple[Tensor, list[int]]:
    """One tensor with all the histories, and where each starts. Views of a buffer need no copy."""
    first, storage = parts[0], parts[0].untyped_storage()
    if all(
        part.is_contiguous() and part.untyped_storage() is storage and part.dtype == first.dtype
        for part in parts
    ):
        whole = first.as_strided((storage.nbytes() // first.element_size(),), (1,), 0)
        return whole, [int(part.storage_offset()) for part in parts]
    return torch.cat(parts), [*accumulate(map(len, parts[:-1]), initial=0)]
