"""One decode step of a batch, run stage by stage."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from samplerkit.backends.layout import START
from samplerkit.backends.masking import MASKED_FROM
from samplerkit.backends.plain.rows import Memory, Rows
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.table import Stage, Table
from samplerkit.runtime.chain import Chain
from samplerkit.steps import Step

# A step in plain torch allocates at most so much for each logit, or each token of history.
BYTES_PER_LOGIT = 64


@dataclass
class Batch(ABC):
    # Contiguous float32 [rows, vocab], edited in place.
    logits: Tensor
    table: Table
    inputs: launches.Inputs
    # No history that a step reads is longer.
    longest: int

    @abstractmethod
    def memory(self, step: Step, stage: int) -> Memory: ...

    @abstractmethod
    def chain_of(self, record: int) -> Chain | None: ...

    def run(self, stages: list[Stage], rows_per_slot: int = 1) -> None:
        """The host knows the batch's stages. Only the device knows which row is whose."""
        for stage in stages:
            if stage.is_fused:
                self.run_fused(stage, self.inputs)
            elif not (stage.steps[0].reads_history and self.run_history_kernels(stage)):
                most_rows = min(stage.most_slots * rows_per_slot, len(self.logits))
                self.run_in_torch(stage.steps[0], stage.number, most_rows)

    def run_fused(self, stage: Stage, inputs: launches.Inputs) -> None:
        assert stage.launch is not None
        # They read no history, and so need not be compiled for each type of one.
        stage.launch(self.logits, inputs._replace(tokens=inputs.cache), 0)

    def run_history_kernels(self, stage: Stage) -> bool:
        """False if the step has none that can run."""
        if stage.launch is not None:
            stage.launch(self.logits, self.inputs, self.longest)
        return stage.launch is not None

    def run_in_torch(self, step: Step, stage: int, most_rows: int) -> None:
        # The rows of this stage first. Their number is bounded on the host, so nothing waits.
        idle = self._records_running(step, stage) == self.table.idle_record
        order = torch.argsort(idle.int(), stable=True)
        width = self.logits.shape[1] + (self.longest if step.reads_history else 0)
        size = max(launches.SCRATCH_BYTES // (BYTES_PER_LOGIT * width), 1)
        for start in range(0, most_rows, size):
            span = range(start, min(start + size, most_rows))
            try:
                self._run_chunk(step, stage, order, span)
            except Exception:
                if step.is_builtin:
                    raise
                self._run_one_by_one(step, stage, order, span)

    def rows(self, step: Step, stage: int, picked: Tensor, span: range) -> Rows:
        logits = self.logits.index_select(0, picked)
        return Rows(
            logits.where(logits > MASKED_FROM, -math.inf),
            self.table.records_for(step),
            self._records_running(step, stage).index_select(0, picked),
            self.inputs.positions.index_select(0, picked).unsqueeze(1) + 1,
            self.memory(step, stage),
            span,
            (lambda rows: self.read_history(step, stage, rows, picked))
            if step.reads_history
            else None,
            step.uses_randomness,
        )

    def read_history(self, step: Step, stage: int, rows: Rows, picked: Tensor) -> Tensor:
        """The last `longest` ids of each row. `Rows` blanks those before its start."""
        inputs = self.inputs
        back = torch.arange(max(self.longest, 1), 0, -1, device=picked.device)
        at, drafts = rows.positions - back, inputs.draft_numbers.take(picked).unsqueeze(1)
        starts = inputs.places.select(1, START).take(inputs.slots.take(picked)).unsqueeze(1)
        committed = inputs.tokens.take((starts + at).clamp(0, inputs.tokens.numel() - 1))
        drafted = inputs.input_ids.take((picked.unsqueeze(1) + 1 - back).clamp(min=0))
        return committed.masked_fill(rows.is_embedded(at), -1).where(back > drafts, drafted)

    def fail(self, record: int, step: Step, error: Exception) -> None:
        if (chain := self.chain_of(record)) is not None and chain.error is None:
            chain.fail(f"the step {step.name}", error)

    @cached_property
    def record_numbers(self) -> Tensor:
        """Each row's record; or the idle one, for a chunk of prefill that is not the last."""
        inputs, table = self.inputs, self.table
        numbers = inputs.slots * table.records_per_slot + inputs.parts.narrow(
            0, 0, len(self.logits)
        )
        is_early = inputs.positions + 1 - inputs.draft_numbers < inputs.lengths.take(inputs.slots)
        return numbers.masked_fill(is_early, table.idle_record)

    def _records_running(self, step: Step, stage: int) -> Tensor:
        """Each row's record, or the idle one if the row does not run the step in this stage."""
        numbers, table = self.record_numbers, self.table
        stages = table.records.select(1, table.stage_column(step))
        return numbers.masked_fill(stages.index_select(0, numbers) != stage, table.idle_record)

    def _run_chunk(self, step: Step, stage: int, order: Tensor, span: range) -> None:
        picked = order.narrow(0, span.start, len(span))
        rows = self.rows(step, stage, picked, span)
        runs = (rows.record_numbers != self.table.idle_record).unsqueeze(1)
        runs &= rows.best > -math.inf if step.reads_history else rows.best.isfinite()
        result, before = step.apply(rows), self.logits.index_select(0, picked)
        if not step.is_builtin:
            # Whatever it has done, a masked token stays masked and a row keeps a live token.
            result = result.reshape(before.shape).float().where(before > MASKED_FROM, -math.inf)
            runs &= result.amax(1, keepdim=True).isfinite()
        self.logits.index_copy_(0, picked, result.where(runs, before))

    def _run_one_by_one(self, step: Step, stage: int, order: Tensor, span: range) -> None:
        """Finds the requests for which the step raises. Only this path waits for the device."""
        records = self._records_running(step, stage).index_select(0, order).tolist()
        for number in span:
            if records[number] != self.table.idle_record:
                try:
                    self._run_chunk(step, stage, order, range(number, number + 1))
                except Exception as error:
                    self.fail(records[number], step, error)
