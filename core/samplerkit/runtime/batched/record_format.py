"""A chain as a record of `backends/layout.py`, with the stage in which each of its steps runs.

A batch goes through the stages once, so the number of launches does not depend on how many
requests or different orders it has. It passes over the registered steps in their default order,
as often as the most roundabout order needs: stage = pass number * number of steps + step number.
All steps of the fused kernels count under one step number.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.backends import layout
from samplerkit.backends.threshold import MOST_THRESHOLDS
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.recipe import Sampler
from samplerkit.steps import Step, ThresholdCut
from samplerkit.steps.registry import Registry

# For each of a chain's steps: its stage, the step, and its code in the fused kernels or -1.
Turns = frozenset[tuple[int, Step, int]]
_PROMPT_LENGTH = layout.COMMON.index("prompt_length")


class _Template(NamedTuple):
    """What the requests with one sampler share."""

    words: Ids
    turns: Turns


class RecordFormat:
    def __init__(self, known: Registry, fuse: bool) -> None:
        self.steps, self.fuse = known.steps, fuse
        self.block_starts: dict[Step, int] = {}
        self.width = layout.SEQUENCE + len(self.steps) + 1
        for step in self.steps:
            self.block_starts[step] = self.width
            self.width += layout.PARAMETERS + len(step.parameters)
        self.columns = {step: self._columns(step) for step in self.steps}
        self.table_columns = {
            **{name: column for column, name in enumerate(layout.OWN_TABLES, layout.EMBEDDED)},
            **{step.name: start + layout.TABLE for step, start in self.block_starts.items()},
        }
        self._templates = WeakKeyDictionary[Sampler, _Template]()

        self.idle: Ids = np.zeros(self.width, np.int32)
        self.idle[layout.SEQUENCE : layout.SEQUENCE + len(self.steps) + 1] = -1
        self.idle[[start + layout.STAGE for start in self.block_starts.values()]] = -1
        self._numbers = {step: number for number, step in enumerate(self.steps)}
        # The first of our own threshold cuts, which is fused wherever it stands.
        cuts = (step for step in self.steps if step.is_builtin and isinstance(step, ThresholdCut))
        self._fused_number = self._numbers[next(cuts)] if fuse else -1

    def step_in(self, stage: int) -> Step | None:
        """None for a stage of the fused kernels."""
        number = stage % len(self.steps)
        return None if number == self._fused_number else self.steps[number]

    def write(self, record: Ids, chain: Chain) -> None:
        """All but where its tables start."""
        record[:] = self._template(chain.sampler).words
        record[_PROMPT_LENGTH : len(layout.COMMON)] = chain.prompt_length, *chain.key

    def turns(self, chain: Chain) -> Turns:
        return self._template(chain.sampler).turns

    def _template(self, sampler: Sampler) -> _Template:
        if (template := self._templates.get(sampler)) is None:
            template = self._templates[sampler] = self._new_template(sampler)
        return template

    def _new_template(self, sampler: Sampler) -> _Template:
        words, settings = self.idle.copy(), sampler.settings
        floats = words.view(np.float32)
        sequence = [self.block_starts[step] for step in sampler.steps]
        words[:_PROMPT_LENGTH] = settings.min_keep, settings.ignore_prompt
        words[layout.SEQUENCE : layout.SEQUENCE + len(sequence)] = sequence
        passes, previous, turns = 0, -1, []
        each = zip(sampler.steps, sequence, self._branches(sampler), strict=True)
        for step, start, (branch, shares_stage) in each:
            number = self._numbers[step] if branch is None else self._fused_number
            passes, previous = passes + (number <= previous and not shares_stage), number
            stage, code = passes * len(self.steps) + number, -1 if branch is None else branch
            words[start + layout.STAGE], words[start + layout.BRANCH] = stage, code
            turns.append((stage, step, code))
            first = start + layout.PARAMETERS
            if thresholds := sampler.thresholds.get(step.name):
                # A threshold that is there twice keeps the same tokens.
                terms = sum((thresholds * MOST_THRESHOLDS)[:MOST_THRESHOLDS], ())
                floats[first : first + len(terms)] = terms
                continue
            for index, (name, kind) in enumerate(step.parameters.items(), first):
                (floats if kind is float else words)[index] = getattr(settings, name)
        return _Template(words, frozenset(turns))

    def _branches(self, sampler: Sampler) -> Iterable[tuple[int | None, bool]]:
        if not self.fuse:
            return [(None, False)] * len(sampler.steps)
        from samplerkit.runtime.batched.fused_stages import assign_branches

        return assign_branches(sampler.steps, sampler.settings)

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
