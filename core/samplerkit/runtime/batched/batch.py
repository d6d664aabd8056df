"""One decode step of a batch, run stage by stage."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.layout import LENGTH, SLOT, STAGE, START
from samplerkit.backends.plain.rows import Memory, Rows
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.table import Table
from samplerkit.steps import Step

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
    # The histories, if they are on the device; and a bound on their lengths.
    tokens: Tensor | None
    longest: int

    @abstractmethod
    def marks(self) -> Tensor: ...

    @abstractmethod
    def memory(self, stage: int) -> Memory: ...

    def run(self, slots: Ids, rows_per_slot: int = 1) -> None:
        """`slots` are the batch's slots, on the host. Only the device knows which row is whose."""
        table = self.table
        for stage, count in table.stages(slots):
            step = table.format.step_in(stage)
            if step in table.format.branches:
                launches.fused(self.logits, self.layout, table.records, table.tables, stage)
            elif not (step.reads_history and self.run_history_kernel(step, stage)):
                self.run_in_torch(step, stage, min(count * rows_per_slot, len(self.logits)))

    def run_history_kernel(self, step: Step, stage: int) -> bool:
        """False if the step has none."""
        if launches.history_kernel_of(step) is None:
            return False
        table = self.table
        launches.history(
            *(self.logits, self.marks(), self.tokens, self.layout, table.records, table.tables),
            *(step.name, table.format.block_starts[step], stage),
        )
        return True

    def run_in_torch(self, step: Step, stage: int, most_rows: int) -> None:
        # The rows of this stage first. Their number is bounded on the host, so nothing waits.
        idle = self._slots_running(step, stage) == self.table.idle_slot
        order = torch.argsort(idle.int(), stable=True)
        width = max(self.logits.shape[1], self.longest if step.reads_history else 0)
        size = max(CHUNK_LOGITS // width, 1)
        for start in range(0, most_rows, size):
            span = range(start, min(start + size, most_rows))
            try:
                self._run_chunk(step, stage, order, span)
            except Exception:
                if step.is_builtin:
                    raise
                self._run_one_by_one(step, stage, order, span)

    def rows(self, step: Step, stage: int, picked: Tensor, span: range) -> Rows:
        layout = self.layout.index_select(0, picked)
        return Rows(
            self.logits.index_select(0, picked),
            self.table.records_for(step),
            self._slots_running(step, stage).index_select(0, picked),
            layout.narrow(1, LENGTH, 1),
            self.memory(stage),
            span,
            (lambda rows: self.read_history(stage, rows, layout)) if step.reads_history else None,
            step.uses_randomness,
        )

    def read_history(self, stage: int, rows: Rows, layout: Tensor) -> Tensor:
        """The last `longest` ids of each row. `Rows` blanks those before its start."""
        assert self.tokens is not None
        back = torch.arange(max(self.longest, 1), 0, -1, device=layout.device)
        return self.tokens.take((layout.narrow(1, START, 1) + rows.positions - back).clamp(min=0))

    def fail(self, slot: int, step: Step, error: Exception) -> None:
        if (chain := self.table.chains[slot]) is not None and chain.error is None:
            chain.fail(f"the step {step.name}", error)

    def _slots_running(self, step: Step, stage: int) -> Tensor:
        """Each row's slot, or the idle one if the row does not run the step in this stage."""
        slots, table = self.layout.select(1, SLOT), self.table
        stages = table.records.select(1, table.format.block_starts[step] + STAGE)
        return slots.masked_fill(stages.index_select(0, slots) != stage, table.idle_slot)

    def _run_chunk(self, step: Step, stage: int, order: Tensor, span: range) -> None:
        picked = order.narrow(0, span.start, len(span))
        rows = self.rows(step, stage, picked, span)
        runs = (rows.slots != self.table.idle_slot).unsqueeze(1)
        if not step.reads_history:
            runs &= rows.best.isfinite()
        result, before = step.apply(rows), rows.logits
        if not step.is_builtin:
            # Whatever it has done, a masked token stays masked and a row keeps a live token.
            before = self.logits.index_select(0, picked)
            result = result.reshape(before.shape).float().where(before != -math.inf, before)
            runs &= result.amax(1, keepdim=True).isfinite()
        self.logits.index_copy_(0, picked, result.where(runs, before))

    def _run_one_by_one(self, step: Step, stage: int, order: Tensor, span: range) -> None:
        """Finds the requests for which the step raises. Only this path waits for the device."""
        slots = self._slots_running(step, stage).index_select(0, order).tolist()
        for number in span:
            if slots[number] != self.table.idle_slot:
                try:
                    self._run_chunk(step, stage, order, range(number, number + 1))
                except Exception as error:
                    self.fail(slots[number], step, error)
