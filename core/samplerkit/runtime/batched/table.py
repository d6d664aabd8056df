"""The records and token tables of a batch's requests, on the device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.gpu.passes import Kernels
from samplerkit.backends.layout import STAGE
from samplerkit.backends.plain.records import StepRecords
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.record_format import Turns, record_format
from samplerkit.steps import Step
from samplerkit.steps.registry import registry

_MOST_LAUNCHERS = 256


class Stage(NamedTuple):
    number: int
    # One step; or any number, for a stage of the fused kernels.
    steps: list[Step]
    is_fused: bool
    # No more slots run it.
    most_slots: int
    # None for a step that has no kernels here.
    launch: launches.Launcher | None


class Table:
    """A slot has `records_per_slot` records. Unused ones, and one more at the end, run no step."""

    records: Tensor
    resident_tables: Tensor
    spilled_tables: Tensor
    # The token tables on the host, by their start.
    _tables: dict[int, Ids]

    def __init__(
        self, slots: int, fuse: bool, records_per_slot: int = 1, scratch: Tensor | None = None
    ) -> None:
        self.format = record_format(registry(), fuse)
        self.records_per_slot, self.idle_record = records_per_slot, slots * records_per_slot
        self._host: Ids = np.empty((self.idle_record + 1, self.format.width), np.int32)
        self._host[:] = self.format.idle
        self._scratch = scratch
        self._launchers = LRUCache[tuple[int, frozenset[int]], launches.Launcher | None](
            _MOST_LAUNCHERS
        )

    def stages_of(self, turns: Iterable[Turns]) -> list[Stage]:
        """The stages that slots with these turns need, in order."""
        counts: Counter[int] = Counter()
        found: dict[int, set[tuple[Step, int]]] = {}
        for each, count in Counter(turns).items():
            counts.update(dict.fromkeys((stage for stage, _, _ in each), count))
            for stage, step, branch in each:
                found.setdefault(stage, set()).add((step, branch))
        return [self._stage(number, found[number], counts[number]) for number in sorted(found)]

    def launcher(self, kernels: Kernels, stage: int) -> launches.Launcher:
        return launches.Launcher(kernels, stage, self.records_per_slot, self._scratch)

    def records_for(self, step: Step) -> StepRecords:
        return StepRecords(
            self.records,
            self.resident_tables,
            self.spilled_tables,
            self.format.columns[step],
            self._host,
            self._tables,
        )

    def stage_column(self, step: Step) -> int:
        return self.format.block_starts[step] + STAGE

    def _stage(self, number: int, members: set[tuple[Step, int]], count: int) -> Stage:
        step, branches = self.format.step_in(number), frozenset(branch for _, branch in members)
        if (number, branches) not in self._launchers:
            kernels = self._kernels(step, branches)
            launcher = None if kernels is None else self.launcher(kernels, number)
            self._launchers[number, branches] = launcher
        steps = [*{step for step, _ in members}]
        return Stage(number, steps, step is None, count, self._launchers[number, branches])

    def _kernels(self, step: Step | None, branches: frozenset[int]) -> Kernels | None:
        if step is not None:
            return launches.kernels_of(step) if self.format.fuse and step.reads_history else None
        from samplerkit.runtime.batched.fused_kernels import kernels_for

        return kernels_for(branches)
