"""One row of logits on its way through a chain, with the operations that steps are made of."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from samplerkit import host
from samplerkit.device.requests import run_plain_step
from samplerkit.history import EMPTY
from samplerkit.randomness import uniform_bits
from samplerkit.steps.base import SLACK, LogitsStep, Step

if TYPE_CHECKING:
    from samplerkit.arrays import Floats, Histories, History, Ids
    from samplerkit.chain import Chain

_WHOLE_ROW: Ids = np.zeros(0, np.int64)


def run_rows(
    logits: Floats,
    histories: Histories,
    chains: Sequence[Chain | None],
) -> None:
    for index, chain in enumerate(chains):
        if chain is not None and (history := histories[index]) is not None:
            row = Row(logits[index], history, chain)
            for step in chain.steps:
                row.run(step)
            row.edit()


class Row:
    """After the first deep cut, `values` holds only the survivors, and later steps cost little."""

    # What is known of the values, until they change.
    _best: float | None = None
    _peaks: Floats | None = None
    _moments: tuple[float, float] | None = None
    # The values' tokens.
    _ids = _WHOLE_ROW

    def __init__(self, logits: Floats, history: History, chain: Chain) -> None:
        self.chain = chain
        self.settings = chain.settings
        self.history = chain.reader.read(history) if chain.reads_history else EMPTY
        self.position = len(history)
        self.values = self._logits = logits

    def run(self, step: Step) -> None:
        # A row with no live token, or with a forced infinite one, has no distribution to work on.
        if step.reads_history or math.isfinite(self.best):
            step.apply_to_row(self)

    def edit(self) -> Floats:
        """The whole row, up to date, to read or to change."""
        if self._ids is not _WHOLE_ROW:
            host.logits_kernels.expand(self._logits, self._ids, self.values)
            self.values, self._ids = self._logits, _WHOLE_ROW
        self._best = self._peaks = self._moments = None
        return self._logits

    def run_in_torch(self, step: LogitsStep) -> None:
        logits = torch.from_numpy(self.edit()).unsqueeze(0)
        run_plain_step(step, logits, self.history, self.position, self.chain)

    @property
    def best(self) -> float:
        if self._best is None:
            self._peaks, self._best = host.logits_kernels.column_peaks(self.values)
        return self._best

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
        return host.logits_kernels.spread(self.values, self.best)

    def nearness(self, gap: float) -> Floats:
        """Minus each value's distance from `best + gap`."""
        return host.logits_kernels.nearness(self.values, self.best, gap)

    def crossing(self, scores: Floats, share: float) -> float:
        top = self.best if scores is self.values else host.logits_kernels.column_peaks(scores)[1]
        return host.logits_kernels.crossing(self.values, scores, self.best, top, share)

    def uniform(self) -> float:
        return uniform_bits(*self.chain.key, self.position) / 2**24

    def keep_from(self, floor: float) -> None:
        """Mask what is below `floor`, but leave min_keep tokens."""
        if self.settings.min_keep > 1:
            self.keep_best(self.settings.min_keep, floor)
        else:
            self.cut(min(self.best, floor))

    def keep_best(self, count: int, floor: float = math.inf) -> None:
        """Keep `count` tokens, and any from `floor` up."""
        kernels = host.logits_kernels
        # At least `count` values reach the peaks' own cut, so that cut is a safe first one.
        if self._ids is _WHOLE_ROW and 2 * count <= kernels.FEW_VALUES:
            self.cut(min(kernels.floor_for_best(self._column_peaks(), count), floor))
        elif self._ids is _WHOLE_ROW and count <= kernels.FEW_COLUMNS:
            self.cut(min(_kth_largest(self._column_peaks(), count), floor))
        self.cut(min(_kth_largest(self.values, count), floor))

    def keep_scoring(self, scores: Floats, floor: float) -> None:
        if self.settings.min_keep > 1:
            floor = min(floor, _kth_largest(scores, self.settings.min_keep))
        host.logits_kernels.mask_low_scores(self.values, scores, floor)
        self._changed(None)

    def cut(self, floor: float) -> None:
        """Mask what is below `floor`, which is at most the best value."""
        self._moments = None
        if self._ids is _WHOLE_ROW:
            ids, values = host.logits_kernels.survivors(self.values, self._column_peaks(), floor)
            self._peaks = None
            if len(ids):
                self._ids, self.values = ids, values
                return
        host.logits_kernels.mask_outside(self.values, floor, math.inf)

    def exclude_top(self, floor: float) -> None:
        """XTC's cut: of the values from `floor` up, only the least stays."""
        rules, least = self.chain.rules, self.settings.min_keep
        ceiling = host.logits_kernels.xtc_ceiling(self.values, self._ids, floor, rules, least)
        if ceiling < self.best:
            host.logits_kernels.mask_outside(self.values, -math.inf, ceiling)
            self._changed(ceiling)

    def divide(self, shift: float, temperature: float) -> None:
        self._changed(host.logits_kernels.divide(self.values, self.best, shift, temperature))

    def bend(self, factor: float, curve: float) -> None:
        host.logits_kernels.bend(self.values, self.best, factor, curve)
        self._changed(self.best)

    def _column_peaks(self) -> Floats:
        if self._peaks is None:
            self._peaks, self._best = host.logits_kernels.column_peaks(self.values)
        return self._peaks

    def _softmax_moments(self) -> tuple[float, float]:
        if self._moments is None:
            self._moments = host.logits_kernels.softmax_moments(self.values, self.best)
        return self._moments

    def _changed(self, best: float | None) -> None:
        self._best, self._peaks, self._moments = best, None, None


def _kth_largest(values: Floats, k: int) -> float:
    if k > len(values):
        return -math.inf
    if len(values) <= host.logits_kernels.FEW_VALUES:
        return host.logits_kernels.kth_of_few(values, k)
    # Negated, so that a NaN sorts last.
    ranked = -values
    ranked.partition(k - 1)
    return -float(np.fmin(ranked[k - 1], np.inf))
