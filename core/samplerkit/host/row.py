"""One row of logits on its way through a chain, with the operations that steps are made of."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from samplerkit.device.requests import run_plain_step
from samplerkit.history import EMPTY
from samplerkit.randomness import uniform_bits
from samplerkit.steps.base import SLACK, HistoryStep, LogitsStep, Step

if TYPE_CHECKING:
    from samplerkit.arrays import Floats, History, Ids
    from samplerkit.chain import Chain
    from samplerkit.host import logits_kernels as kernels

_WHOLE_ROW: Ids = np.zeros(0, np.int64)


@cache
def _load_kernels() -> None:
    """Importing numba takes a second, which a process that samples on a GPU need not spend."""
    global kernels
    from samplerkit.host import logits_kernels as kernels


def run_rows(
    logits: Floats,
    histories: Sequence[History | None] | torch.Tensor,
    chains: Sequence[Chain | None],
) -> None:
    rows = histories.cpu().numpy() if isinstance(histories, torch.Tensor) else histories
    for index, chain in enumerate(chains):
        if chain is not None and (history := rows[index]) is not None:
            row = Row(logits[index], history, chain)
            for step in chain.steps:
                row.run(step)
            row.edit()


class Row:
    """After the first deep cut, `values` holds only the survivors, and later steps cost little."""

    def __init__(self, logits: Floats, history: History, chain: Chain) -> None:
        self.chain = chain
        self.settings = chain.settings
        self.history = chain.reader.read(history) if chain.reads_history else EMPTY
        self.position = len(history)
        self.values = self._logits = logits
        self._ids = _WHOLE_ROW
        self._peaks: tuple[Floats, float] | None = None
        self._moments: tuple[float, float] | None = None

    def run(self, step: Step) -> None:
        # A row with no live token, or with a forced infinite one, has no distribution to work on.
        if isinstance(step, HistoryStep) or math.isfinite(self.best):
            step.apply_to_row(self)

    def edit(self) -> Floats:
        """The whole row, up to date, to read or to change."""
        if self._ids is not _WHOLE_ROW:
            kernels.expand(self._logits, self._ids, self.values)
            self.values, self._ids = self._logits, _WHOLE_ROW
        self._changed()
        return self._logits

    def run_in_torch(self, step: LogitsStep) -> None:
        logits = torch.from_numpy(self.edit()).unsqueeze(0)
        run_plain_step(step, logits, self.history, self.position, self.chain)

    @property
    def best(self) -> float:
        return self._column_peaks()[1]

    @property
    def log_total(self) -> float:
        """Minus the log of the best token's probability."""
        return self._softmax_moments()[0]

    @property
    def entropy(self) -> float:
        return self._softmax_moments()[1]

    def logit_of(self, log_p: float) -> float:
        """The least logit that has this probability."""
        return self.best + (self.log_total + log_p - SLACK)

    def spread(self) -> tuple[int, float]:
        return kernels.spread(self.values, self.best)

    def nearness(self, gap: float) -> Floats:
        """Minus each value's distance from `best + gap`."""
        return kernels.nearness(self.values, self.best, gap)

    def crossing(self, scores: Floats, share: float) -> float:
        top = self.best if scores is self.values else kernels.column_peaks(scores)[1]
        return kernels.crossing(self.values, scores, self.best, top, share)

    def uniform(self) -> float:
        return uniform_bits(*self.chain.key, self.position) / 2**24

    def keep_from(self, floor: float) -> None:
        """Mask what is below `floor`, but leave min_keep tokens."""
        least = self.settings.min_keep
        self.keep_between(min(self._kth_best(least) if least > 1 else self.best, floor), math.inf)

    def keep_best(self, count: int) -> None:
        peaks, _ = self._column_peaks()
        if len(peaks) < len(self.values) and count <= kernels.FEW_COLUMNS:
            # At least `count` values reach the peaks' own cut, so that cut is a safe first one.
            self.keep_between(_kth_largest(peaks, count), math.inf)
        self.keep_between(self._kth_best(count), math.inf)

    def keep_scoring(self, scores: Floats, floor: float) -> None:
        if self.settings.min_keep > 1:
            floor = min(floor, _kth_largest(scores, self.settings.min_keep))
        kernels.mask_outside(self.values, scores, floor, math.inf)
        self._changed()

    def keep_between(self, floor: float, ceiling: float) -> None:
        places = kernels.collect(self.values, self._column_peaks()[0], floor, ceiling)
        if len(places):
            self.values = self.values[places]
            self._ids = places if self._ids is _WHOLE_ROW else self._ids[places]
        else:
            kernels.mask_outside(self.values, self.values, floor, ceiling)
        self._changed()

    def exclude_top(self, floor: float) -> None:
        """XTC's cut: of the values from `floor` up, only the least stays."""
        rules, least = self.chain.rules, self.settings.min_keep
        ceiling = kernels.xtc_ceiling(self.values, self._ids, floor, rules, least)
        if ceiling < self.best:
            self.keep_between(-math.inf, ceiling)

    def divide(self, shift: float, temperature: float) -> None:
        kernels.divide(self.values, shift, temperature)
        self._changed()

    def bend(self, factor: float, curve: float) -> None:
        kernels.bend(self.values, self.best, factor, curve)
        self._changed()

    def _kth_best(self, k: int) -> float:
        return _kth_largest(self.values, k)

    def _column_peaks(self) -> tuple[Floats, float]:
        if self._peaks is None:
            _load_kernels()
            self._peaks = kernels.column_peaks(self.values)
        return self._peaks

    def _softmax_moments(self) -> tuple[float, float]:
        if self._moments is None:
            self._moments = kernels.softmax_moments(self.values, self.best)
        return self._moments

    def _changed(self) -> None:
        self._peaks = self._moments = None


def _kth_largest(values: Floats, k: int) -> float:
    if k > len(values):
        return -math.inf
    # Negated, so that a NaN sorts last.
    ranked = -values
    ranked.partition(k - 1)
    return -float(np.fmin(ranked[k - 1], np.inf))
