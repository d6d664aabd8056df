"""The batch behind `apply`: a chain and a history for each row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Histories, History, Ids
from samplerkit.backends.layout import LAYOUT_WIDTH, LENGTH, SLOT, START
from samplerkit.backends.plain.hits import Hits
from samplerkit.backends.plain.rows import Rows
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.batch import Batch
from samplerkit.runtime.batched.table import Table
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.history import EMPTY, NOT_A_HISTORY
from samplerkit.steps import Step


@dataclass
class Member:
    chain: Chain
    length: int
    # Its history, if that is on the host.
    history: Ids = field(default_factory=lambda: EMPTY)


@dataclass
class ChainBatch(Batch):
    """Each row is its own slot. The histories are in `tokens`, or else in the members."""

    members: dict[int, Member]

    def run_plain(self) -> None:
        """Every step in its plain form, against which the tuned kernels are checked."""
        for stage, count in self.table.stages(np.arange(len(self.logits))):
            self.run_in_torch(self.table.format.step_in(stage), stage, count)

    def run_history_kernel(self, step: Step, stage: int) -> bool:
        if self.tokens is not None:
            return super().run_history_kernel(step, stage)
        kernels = step.kernels("cpu")
        if kernels is None or not hasattr(kernels, "find"):
            return False
        vocab_size, places, amounts = self.logits.shape[1], [], []
        for row in self.table.slots_in(stage):
            member = self.members[row]
            tokens, row_amounts = kernels.find(member.history, member.chain, vocab_size)
            places.append(tokens + row * vocab_size)
            amounts.append(row_amounts)
        if any(map(len, places)):
            device, records = self.logits.device, self.table.records_for(step)
            moved = (upload(np.concatenate(parts), device) for parts in (places, amounts))
            kernels.scatter(self.logits, Hits(next(moved), next(moved), records, vocab_size))
        return True

    def read_history(self, stage: int, rows: Rows, layout: Tensor) -> Tensor:
        if self.tokens is not None:
            return super().read_history(stage, rows, layout)
        members = self._members_in(stage)[rows.span.start : rows.span.stop]
        ids = np.full((len(members), max(self.longest, 1)), -1, np.int64)
        for line, member in zip(ids, members, strict=True):
            line[len(line) - len(member.history) :] = member.history
        return upload(ids, rows.logits.device)

    def marks(self) -> Tensor:
        return self._marks

    def memory(self, stage: int) -> ChainMemory:
        return ChainMemory(self, self._members_in(stage))

    def _members_in(self, stage: int) -> list[Member]:
        return [self.members[row] for row in self.table.slots_in(stage)]

    @cached_property
    def _marks(self) -> Tensor:
        return launches.new_marks(len(self.logits), self.logits.shape[1], self.logits.device)


@dataclass
class ChainMemory:
    """Keeps each row's state in its chain."""

    batch: ChainBatch
    members: list[Member]

    def recall(self, rows: Rows) -> tuple[Tensor, Tensor]:
        members = self.members[rows.span.start : rows.span.stop]
        for member in members:
            if len(member.history):
                member.chain.state.follow(member.history)
        recalled = [member.chain.state.recall(member.length) for member in members]
        nan = rows.logits.new_full((1,), math.nan)
        nan_row = nan.expand(rows.logits.shape[1])
        states = torch.stack([nan if state is None else state for state, _ in recalled])
        log_p = torch.stack([nan_row if log_p is None else log_p for _, log_p in recalled])
        tokens = self._newest_tokens(rows, members)
        inside = tokens.clamp(0, log_p.shape[1] - 1)
        return states, log_p.gather(1, inside.long()).where(inside == tokens, math.nan)

    def remember(self, rows: Rows, state: Tensor, log_p: Tensor) -> None:
        members = self.members[rows.span.start : rows.span.stop]
        for member, *kept in zip(members, state.unbind(), log_p.unbind(), strict=True):
            # Chunked prefill calls at positions inside the prompt, where nothing is drawn.
            if member.length >= member.chain.prompt_length:
                member.chain.state.remember(member.length, *kept)

    def _newest_tokens(self, rows: Rows, members: list[Member]) -> Tensor:
        if self.batch.tokens is None:
            newest = [[member.history[-1] if member.length else -1] for member in members]
            return upload(np.array(newest, np.int64), rows.logits.device)
        starts = self.batch.layout.narrow(1, START, 1).index_select(0, rows.slots)
        return self.batch.tokens.take((starts + rows.positions - 1).clamp(min=0))


def run_batch(
    logits: Tensor, histories: Histories, chains: Sequence[Chain | None], fuse: bool | None = None
) -> None:
    """`fuse` says whether to use the Triton kernels. By default they run wherever they can."""
    fuse = launches.has_triton(logits.device) if fuse is None else fuse
    make_batch(logits, histories, chains, fuse).run(np.arange(len(chains)))


def make_batch(
    logits: Tensor, histories: Histories, chains: Sequence[Chain | None], fuse: bool
) -> ChainBatch:
    device = logits.device

    def kernels_can_read(history: object) -> bool:
        return fuse and isinstance(history, Tensor) and history.device == device

    if isinstance(histories, Tensor) and not kernels_can_read(histories):
        histories = histories.cpu()
    layout = np.zeros((len(chains), LAYOUT_WIDTH), np.int64)
    layout[:, SLOT] = range(len(chains))
    members: dict[int, Member] = {}
    to_read: dict[int, History] = {}
    rows = histories.unbind() if isinstance(histories, Tensor) else histories
    for row, (chain, history) in enumerate(zip(chains, rows, strict=True)):
        if chain is not None and history is not None:
            layout[row, LENGTH] = length = len(history)
            members[row] = Member(chain, length)
            if chain.reads_history and length:
                to_read[row] = history

    tokens = None
    if not any(map(kernels_can_read, to_read.values())):
        for row, history in to_read.items():
            members[row].history = members[row].chain.reader.read(history)
    else:
        parts = [_readable(torch.as_tensor(h, device=device)) for h in to_read.values()]
        tokens, layout[[*to_read], START] = _joined(parts)

    running = [chain if row in members else None for row, chain in enumerate(chains)]
    table, longest = Table(running, device, fuse), int(layout[:, LENGTH].max(initial=0))
    return ChainBatch(logits, table, upload(layout, device), tokens, longest, members)


def run_plain_step(step: Step, logits: Tensor, history: Ids, length: int, chain: Chain) -> None:
    """Run one step of a chain on one row, in torch."""
    table = Table([chain], logits.device, fuse=False)
    layout = torch.tensor([[0, length, 0]], device=logits.device)
    batch = ChainBatch(logits, table, layout, None, length, {0: Member(chain, length, history)})
    batch.run_in_torch(step, table.stage_of(step, 0), 1)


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
