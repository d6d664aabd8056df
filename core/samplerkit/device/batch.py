"""One decode step of a batch, run stage by stage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from samplerkit.device import launches
from samplerkit.device.rows import Memory, Rows
from samplerkit.device.table import LENGTH, SLOT, STAGES, Table
from samplerkit.steps import STEPS
from samplerkit.steps.base import HistoryStep, LogitsStep

if TYPE_CHECKING:
    from samplerkit.arrays import Ids

# Steps in plain torch take about this many logits at a time, and at most so many bytes for each.
CHUNK_LOGITS = 1 << 21
CHUNK_BYTES_PER_LOGIT = 48


@dataclass
class Batch(ABC):
    # Contiguous float32 [rows, vocab], edited in place.
    logits: Tensor
    table: Table
    # int64 [rows, LAYOUT_WIDTH]
    layout: Tensor

    @abstractmethod
    def run_history_step(self, step: HistoryStep, stage: int) -> None: ...

    @abstractmethod
    def memory(self, stage: int) -> Memory: ...

    def run(self, slots: Ids, rows_per_slot: int = 1) -> None:
        """`slots` are the batch's slots, on the host. Only the device knows which row is whose."""
        for stage, count in self.table.stages(slots):
            step = STEPS[stage % len(STEPS)]
            if isinstance(step, HistoryStep):
                self.run_history_step(step, stage)
            elif self.table.fuse and step.fused:
                launches.fused(
                    self.logits, self.layout, self.table.records, self.table.rules, stage
                )
            elif isinstance(step, LogitsStep):
                self.run_in_torch(step, stage, min(count * rows_per_slot, len(self.logits)))

    def run_in_torch(self, step: LogitsStep, stage: int, most_rows: int) -> None:
        slots, lengths = self.layout.select(1, SLOT), self.layout.select(1, LENGTH)
        stages = self.table.records.select(1, STAGES + stage % len(STEPS))
        idle = stages.index_select(0, slots) != stage
        slots = slots.masked_fill(idle, self.table.idle_slot)
        # The rows of this stage first. Their number is bounded on the host, so nothing waits.
        order = torch.argsort(idle.int(), stable=True)
        memory, size = self.memory(stage), max(CHUNK_LOGITS // self.logits.shape[1], 1)
        for start in range(0, most_rows, size):
            span = range(start, min(start + size, most_rows))
            picked = order.narrow(0, start, len(span))
            rows = Rows(
                self.logits.index_select(0, picked),
                self.table,
                slots.index_select(0, picked),
                lengths.index_select(0, picked).unsqueeze(1),
                memory,
                span,
            )
            runs = (rows.slots != self.table.idle_slot).unsqueeze(1) & rows.best.isfinite()
            self.logits.index_copy_(0, picked, step.apply(rows).where(runs, rows.logits))
