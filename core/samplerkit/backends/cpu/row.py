"""One row of logits on its way through a chain, with the operations that steps are made of."""

import math

import numpy as np

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.chain_data import ChainData
from samplerkit.backends.cpu import logits_kernels as kernels
from samplerkit.backends.rounding import SLACK
from samplerkit.backends.threshold import Threshold

_WHOLE_ROW: Ids = np.zeros(0, np.int64)
_LEAST_LIVE = float(kernels.LEAST_LIVE)


class Row:
    """After the first deep cut, `values` holds only the survivors, and later steps cost little."""

    # What is known of the values, until they change.
    _best: float | None = None
    _peaks: Floats | None = None
    _moments: tuple[float, float] | None = None
    # The values' tokens. Empty while the values are the whole row.
    ids = _WHOLE_ROW

    def __init__(self, logits: Floats, history: Ids, position: int, chain: ChainData) -> None:
        self.chain = chain
        self.settings = chain.settings
        self.history = history
        self.position = position
        self.values = self._logits = logits

    def edit(self) -> Floats:
        """The whole row, up to date, to read or to change."""
        if self.ids is not _WHOLE_ROW:
            kernels.expand(self._logits, self.ids, self.values)
            self.values, self.ids = self._logits, _WHOLE_ROW
        self._best = self._peaks = self._moments = None
        return self._logits

    @property
    def best(self) -> float:
        if self._best is None:
            self._peaks, self._best = kernels.column_peaks(self.values)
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
        """The number of live values and their standard deviation."""
        return kernels.spread(self.values, self.best)

    def best_values(self, count: int) -> tuple[Floats, bool]:
        """A copy of at least the `count` best live values, and whether no other can be live."""
        floor = self._floor_for_best(count) if self.ids is _WHOLE_ROW else -math.inf
        places = kernels.places_from(self.values, max(floor, _LEAST_LIVE))
        return self.values.take(places), floor <= _LEAST_LIVE

    def crossing(self, scores: Floats, share: float) -> float:
        top = self.best if scores is self.values else kernels.column_peaks(scores)[1]
        return kernels.crossing(self.values, scores, self.best, top, share)

    def keep_within(self, thresholds: tuple[Threshold, ...]) -> None:
        least = math.inf
        for gap, log_total, entropy, deviation in thresholds:
            if log_total or entropy:
                gap += log_total * self.log_total + entropy * self.entropy
            if deviation:
                gap += deviation * self.spread()[1]
            if gap < least:
                least = gap
        self.keep_from(self.best + least)

    def keep_from(self, floor: float) -> None:
        """Mask what is below `floor`, but leave min_keep tokens."""
        if self.settings.min_keep > 1:
            self.keep_best(self.settings.min_keep, floor)
        else:
            self.cut(min(self.best, floor))

    def keep_best(self, count: int, floor: float = math.inf) -> None:
        """Keep `count` tokens, and any from `floor` up."""
        if self.ids is _WHOLE_ROW and count <= kernels.FEW_COLUMNS:
            self.cut(min(self._floor_for_best(count), floor))
        self.cut(min(_kth_largest(self.values, count), floor))

    def keep_scoring(self, scores: Floats, floor: float) -> None:
        if self.settings.min_keep > 1:
            floor = min(floor, _kth_largest(scores, self.settings.min_keep))
        kernels.mask_low_scores(self.values, scores, floor)
        self.changed(None)

    def cut(self, floor: float) -> None:
        """Mask what is below `floor`, which is at most the best value."""
        if floor < _LEAST_LIVE:
            floor = _LEAST_LIVE
        self._moments = None
        if self.ids is _WHOLE_ROW:
            ids, values = kernels.survivors(self.values, self._column_peaks(), floor)
            self._peaks = None
            if len(ids):
                self.ids, self.values = ids, values
                return
        kernels.mask_outside(self.values, floor, math.inf)

    def changed(self, best: float | None) -> None:
        """Call after editing `values`, with their new best if that is known."""
        self._best, self._peaks, self._moments = best, None, None

    def _floor_for_best(self, count: int) -> float:
        """A floor that `count` values reach, because as many of the columns' peaks do."""
        if 2 * count <= kernels.FEW_VALUES:
            return kernels.floor_for_best(self._column_peaks(), count)
        return _kth_largest(self._column_peaks(), count)

    def _column_peaks(self) -> Floats:
        if self._peaks is None:
            self._peaks, self._best = kernels.column_peaks(self.values)
        return self._peaks

    def _softmax_moments(self) -> tuple[float, float]:
        if self._moments is None:
            self._moments = kernels.softmax_moments(self.values, self.best)
        return self._moments


def _kth_largest(values: Floats, k: int) -> float:
    if k > len(values):
        return -math.inf
    if len(values) <= kernels.FEW_VALUES:
        return kernels.kth_of_few(values, k)
    # Negated, so that a NaN sorts last.
    ranked = -values
    ranked.partition(k - 1)
    return -float(np.fmin(ranked[k - 1], np.inf))
