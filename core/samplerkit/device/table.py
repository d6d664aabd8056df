"""The settings of a batch's requests as one table on the device.

A request's record is a row of int32 words; floats are stored by their bits. It also holds the
request's order, as the stage in which each step runs. The batch goes through the stages once, so
the number of launches does not depend on how many requests or different orders it has.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from samplerkit.device.transfer import upload
from samplerkit.settings import Settings
from samplerkit.steps import STEPS, Step
from samplerkit.token_rules import NO_RULES

if TYPE_CHECKING:
    from samplerkit.arrays import Ids
    from samplerkit.chain import Chain

_TYPES = {name: type(field.default) for name, field in Settings.model_fields.items()}
_FLOATS = [name for name, kind in _TYPES.items() if kind is float]
_INTS = [name for name, kind in _TYPES.items() if kind in (int, bool)]
_NAMES = [*_FLOATS, *_INTS, "prompt_length", "key_low", "key_high", "rules"]

COLUMN = {name: column for column, name in enumerate(_NAMES)}
# From here, a word per step: its stage, or -1 if it is off.
STAGES = len(_NAMES)
# From here: the numbers of the active steps in running order, then -1s.
SEQUENCE = STAGES + len(STEPS)
WIDTH = SEQUENCE + len(STEPS)

# The words of a row's layout: its slot in the table, and its history's length and first index.
SLOT, LENGTH, START, LAYOUT_WIDTH = range(4)

_IDLE = np.array([0] * STAGES + [-1] * (WIDTH - STAGES), np.int32)
_FUSED_LANE = next(number for number, step in enumerate(STEPS) if step.fused)


class Table:
    """A record per slot. An empty slot, and the extra one at the end, run no step."""

    def __init__(
        self,
        chains: Sequence[Chain | None],
        device: torch.device,
        fuse: bool,
        previous: Table | None = None,
    ) -> None:
        """With a `previous` table, only the rules that it lacks are sent to the device."""
        self.fuse = fuse
        self.idle_slot = len(chains)
        self._host = np.array([*(_record(chain, fuse) for chain in chains), _IDLE])

        # By identity. Holding the arrays keeps their ids from being used again.
        self._pool: dict[int, Ids] = {id(NO_RULES): NO_RULES} | {
            id(c.rules): c.rules for c in chains if c
        }
        sizes = [len(rules) for rules in self._pool.values()]
        self._offsets = dict(zip(self._pool, accumulate(sizes, initial=0), strict=False))
        self._host[:-1, COLUMN["rules"]] = [self._offsets[id(c.rules)] if c else 0 for c in chains]

        if previous is None:
            both = upload(np.concatenate([self._host.ravel(), *self._pool.values()]), device)
            self.records = both.narrow(0, 0, self._host.size).view(-1, WIDTH)
            self.rules = both.narrow(0, self._host.size, sum(sizes))
        else:
            self.records = upload(self._host, device)
            self.rules = previous.rules_for(self._pool)

        stages = self._host[:, STAGES:SEQUENCE]
        self._stages = np.unique(stages[stages >= 0])
        self._runs = (stages[None] == self._stages[:, None, None]).any(2)

    def rules_for(self, pool: dict[int, Ids]) -> Tensor:
        if [*pool] == [*self._pool]:
            return self.rules
        parts = [
            self.rules.narrow(0, self._offsets[key], len(rules))
            if key in self._offsets
            else upload(rules, self.rules.device)
            for key, rules in pool.items()
        ]
        return torch.cat(parts)

    def stages(self, slots: Ids) -> list[tuple[int, int]]:
        """The stages that these slots need, in order, each with the number of slots in it."""
        counts = self._runs.take(slots, axis=1).sum(1).tolist()
        return [pair for pair in zip(self._stages.tolist(), counts, strict=True) if pair[1]]

    def slots_in(self, stage: int) -> list[int]:
        return [*np.flatnonzero(self._host[:, STAGES + stage % len(STEPS)] == stage).tolist()]

    def largest(self, name: str) -> int:
        return int(self._host[:, COLUMN[name]].max())


def column(records: Tensor, name: str) -> Tensor:
    """One setting of these records, as [records, 1]."""
    words = records.view(torch.float32) if _TYPES.get(name) is float else records
    return words.narrow(1, COLUMN[name], 1)


def _record(chain: Chain | None, fuse: bool) -> Ids:
    if chain is None:
        return _IDLE
    if fuse not in chain.records:
        floats = np.array([getattr(chain.settings, name) for name in _FLOATS], np.float32)
        ints = [getattr(chain.settings, name) for name in _INTS]
        ints += [chain.prompt_length, *chain.key, 0, *_schedule(chain.steps, fuse)]
        chain.records[fuse] = np.concatenate([floats.view(np.int32), np.array(ints, np.int32)])
    return chain.records[fuse]


@lru_cache(maxsize=256)
def _schedule(steps: tuple[Step, ...], fuse: bool) -> list[int]:
    """A stage is a lap and a lane. Each lap passes the lanes in the steps' default order.

    Every step has a lane of its own, except that the fused steps share one.
    """
    stages, numbers = [-1] * len(STEPS), [STEPS.index(step) for step in steps]
    lap = last_lane = 0
    for number in numbers:
        lane = _FUSED_LANE if fuse and STEPS[number].fused else number
        lap += lane < last_lane
        stages[number], last_lane = lap * len(STEPS) + lane, lane
    return stages + numbers + [-1] * (len(STEPS) - len(steps))
