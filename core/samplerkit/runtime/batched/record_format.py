"""A chain as a record of `backends/layout.py`, with the stage in which each of its steps runs.

A batch goes through the stages once, so the number of launches does not depend on how many
requests or different orders it has. It passes over the registered steps in their default order,
as often as the most roundabout order needs: stage = pass number * number of steps + step number.
All steps of the fused kernels count under one step number.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.backends import layout
from samplerkit.backends.threshold import MOST_THRESHOLDS
from samplerkit.runtime.chain import Chain
from samplerkit.steps import Step, ThresholdCut
from samplerkit.steps.registry import Registry


class RecordFormat:
    def __init__(self, known: Registry, fuse: bool) -> None:
        self.steps, self.fuse = known.steps, fuse
        self.block_starts: dict[Step, int] = {}
        self.width = layout.SEQUENCE + len(self.steps) + 1
        for step in self.steps:
            self.block_starts[step] = self.width
            self.width += layout.PARAMETERS + len(step.parameters)
        self.columns = {step: self._columns(step) for step in self.steps}
        self.table_columns = {layout.EMBEDDED_TABLE: layout.EMBEDDED} | {
            step.name: start + layout.TABLE for step, start in self.block_starts.items()
        }
        self.stage_columns = [start + layout.STAGE for start in self.block_starts.values()]
        self.branch_columns = [start + layout.BRANCH for start in self.block_starts.values()]

        self.idle: Ids = np.zeros(self.width, np.int32)
        self.idle[layout.SEQUENCE : layout.SEQUENCE + len(self.steps) + 1] = -1
        self.idle[self.stage_columns] = -1
        self._numbers = {step: number for number, step in enumerate(self.steps)}
        # The first of our own threshold cuts, which is fused wherever it stands.
        cuts = (step for step in self.steps if step.is_builtin and isinstance(step, ThresholdCut))
        self._fused_number = self._numbers[next(cuts)] if fuse else -1

    def step_in(self, stage: int) -> Step | None:
        """None for a stage of the fused kernels."""
        number = stage % len(self.steps)
        return None if number == self._fused_number else self.steps[number]

    def record(self, chain: Chain | None) -> Ids:
        if chain is None:
            return self.idle
        if self.fuse not in chain.records:
            chain.records[self.fuse] = self._new_record(chain)
        return chain.records[self.fuse]

    def _new_record(self, chain: Chain) -> Ids:
        words, settings = self.idle.copy(), chain.settings
        floats = words.view(np.float32)
        common = (settings.min_keep, settings.ignore_prompt, chain.prompt_length, *chain.key)
        sequence = [self.block_starts[step] for step in chain.steps]
        words[: len(common)] = common
        words[layout.SEQUENCE : layout.SEQUENCE + len(sequence)] = sequence
        passes, previous = 0, -1
        turns = zip(chain.steps, sequence, self._branches(chain), strict=True)
        for step, start, (branch, shares_stage) in turns:
            number = self._numbers[step] if branch is None else self._fused_number
            passes, previous = passes + (number <= previous and not shares_stage), number
            words[start + layout.STAGE] = passes * len(self.steps) + number
            words[start + layout.BRANCH] = -1 if branch is None else branch
            first = start + layout.PARAMETERS
            if thresholds := chain.thresholds.get(step.name):
                # A threshold that is there twice keeps the same tokens.
                terms = sum((thresholds * MOST_THRESHOLDS)[:MOST_THRESHOLDS], ())
                floats[first : first + len(terms)] = terms
                continue
            for index, (name, kind) in enumerate(step.parameters.items(), first):
                (floats if kind is float else words)[index] = getattr(settings, name)
        return words

    def _branches(self, chain: Chain) -> Iterable[tuple[int | None, bool]]:
        if not self.fuse:
            return [(None, False)] * len(chain.steps)
        from samplerkit.runtime.batched.fused_stages import assign_branches

        return assign_branches(chain.steps, chain.settings)

    def _columns(self, step: Step) -> layout.Columns:
        start = self.block_starts[step]
        columns = {name: (index, int) for index, name in enumerate(layout.COMMON)}
        columns |= {"stage": (start + layout.STAGE, int), "table": (start + layout.TABLE, int)}
        columns[layout.EMBEDDED_TABLE] = (layout.EMBEDDED, int)
        own = enumerate(step.parameters.items(), start + layout.PARAMETERS)
        return columns | {name: (index, kind) for index, (name, kind) in own}


@cache
def record_format(known: Registry, fuse: bool) -> RecordFormat:
    return RecordFormat(known, fuse)
