"""The batch behind `apply`: a chain and a history for each row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from samplerkit.device import launches
from samplerkit.device.batch import Batch
from samplerkit.device.rows import Hits, Rows
from samplerkit.device.table import LAYOUT_WIDTH, LENGTH, SLOT, START, Table
from samplerkit.device.transfer import upload
from samplerkit.history import EMPTY, NOT_A_HISTORY

if TYPE_CHECKING:
    from samplerkit.arrays import Histories, History, Ids
    from samplerkit.chain import Chain
    from samplerkit.steps.base import HistoryStep, LogitsStep


@dataclass
class Request:
    chain: Chain
    length: int
    # Its history, if that is on the host.
    history: Ids = field(default_factory=lambda: EMPTY)


@dataclass
class RequestBatch(Batch):
    """Each row is its own slot. The histories are in `tokens`, or else in the requests."""

    requests: dict[int, Request]
    tokens: Tensor | None = None

    def run_history_step(self, step: HistoryStep, stage: int) -> None:
        logits, table = self.logits, self.table
        if self.tokens is not None:
            launches.history(
                logits, self._marks, self.tokens, self.layout, table.records, table.rules, stage
            )
            return
        vocab_size, places, amounts = logits.shape[1], [], []
        for row in table.slots_in(stage):
            request = self.requests[row]
            tokens, row_amounts = step.find(request.history, request.chain, vocab_size)
            places.append(tokens + row * vocab_size)
            amounts.append(row_amounts)
        if any(map(len, places)):
            moved = (upload(np.concatenate(parts), logits.device) for parts in (places, amounts))
            step.scatter(logits, Hits(next(moved), next(moved), table, vocab_size))

    @cached_property
    def _marks(self) -> Tensor:
        return launches.new_marks(len(self.logits), self.logits.shape[1], self.logits.device)

    def memory(self, stage: int) -> ChainMemory:
        return ChainMemory(self, [self.requests[row] for row in self.table.slots_in(stage)])


@dataclass
class ChainMemory:
    """Keeps each row's state in its chain's trail."""

    batch: RequestBatch
    requests: list[Request]

    def recall(self, rows: Rows) -> tuple[Tensor, Tensor]:
        requests = self.requests[rows.span.start : rows.span.stop]
        for request in requests:
            if len(request.history):
                request.chain.trail.follow(request.history)
        recalled = [request.chain.trail.recall(request.length) for request in requests]
        nan = rows.logits.new_full((1,), math.nan)
        nan_row = nan.expand(rows.logits.shape[1])
        states = torch.stack([nan if state is None else state for state, _ in recalled])
        log_p = torch.stack([nan_row if log_p is None else log_p for _, log_p in recalled])
        tokens = self._newest_tokens(rows, requests)
        inside = tokens.clamp(0, log_p.shape[1] - 1)
        return states, log_p.gather(1, inside.long()).where(inside == tokens, math.nan)

    def remember(self, rows: Rows, state: Tensor, log_p: Tensor) -> None:
        requests = self.requests[rows.span.start : rows.span.stop]
        for request, *kept in zip(requests, state.unbind(), log_p.unbind(), strict=True):
            # Chunked prefill calls at positions inside the prompt, where nothing is drawn.
            if request.length >= request.chain.prompt_length:
                request.chain.trail.remember(request.length, *kept)

    def _newest_tokens(self, rows: Rows, requests: list[Request]) -> Tensor:
        if self.batch.tokens is None:
            newest = [[request.history[-1] if request.length else -1] for request in requests]
            return upload(np.array(newest, np.int64), rows.logits.device)
        starts = self.batch.layout.narrow(1, START, 1).index_select(0, rows.slots)
        return self.batch.tokens.take((starts + rows.positions - 1).clamp(min=0))


def run_requests(
    logits: Tensor,
    histories: Histories,
    chains: Sequence[Chain | None],
    fuse: bool | None = None,
) -> None:
    """`fuse` says whether to use the Triton kernels. Without them this is the plain torch path."""
    device = logits.device
    fuse = launches.has_triton(device) if fuse is None else fuse

    def kernels_can_read(history: object) -> bool:
        return bool(fuse) and isinstance(history, Tensor) and history.device == device

    if isinstance(histories, Tensor) and not kernels_can_read(histories):
        histories = histories.cpu()
    layout = np.zeros((len(chains), LAYOUT_WIDTH), np.int64)
    layout[:, SLOT] = range(len(chains))
    requests: dict[int, Request] = {}
    to_read: dict[int, History] = {}
    rows = histories.unbind() if isinstance(histories, Tensor) else histories
    for row, (chain, history) in enumerate(zip(chains, rows, strict=True)):
        if chain is not None and history is not None:
            layout[row, LENGTH] = length = len(history)
            requests[row] = Request(chain, length)
            if chain.reads_history and length:
                to_read[row] = history

    tokens = None
    if not any(map(kernels_can_read, to_read.values())):
        for row, history in to_read.items():
            requests[row].history = requests[row].chain.reader.read(history)
    else:
        parts = [_readable(torch.as_tensor(h, device=device)) for h in to_read.values()]
        tokens, layout[[*to_read], START] = _joined(parts)

    running = [chain if row in requests else None for row, chain in enumerate(chains)]
    table = Table(running, device, fuse)
    RequestBatch(logits, table, upload(layout, device), requests, tokens).run(layout[:, SLOT])


def run_plain_step(
    step: LogitsStep, logits: Tensor, history: Ids, length: int, chain: Chain
) -> None:
    """Run one step of a chain on one row, in torch."""
    table = Table([chain], logits.device, fuse=False)
    layout = torch.tensor([[0, length, 0]], device=logits.device)
    batch = RequestBatch(logits, table, layout, {0: Request(chain, length, history)})
    stage, _ = table.stages(np.zeros(1, np.int64))[chain.steps.index(step)]
    batch.run_in_torch(step, stage, 1)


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
