import math

import numpy as np
from numpy.typing import NDArray

from samplerkit.arrays import Floats
from samplerkit.backends.cpu.jit import BOOL, DOUBLES, FLOAT, LOGITS, kernel
from samplerkit.backends.cpu.row import Row

# How many of the best tokens to rank, in turn, until the others cannot move the cut.
_DEPTHS = (64, 1024, 2**31)


def apply(row: Row) -> None:
    for depth in _DEPTHS:
        values, are_all = row.best_values(depth)
        values.sort()
        weights = np.exp(np.subtract(values, row.best, dtype=np.float64))
        floor = _floor(values, weights, row.settings.tfs, are_all)
        if not math.isnan(floor):
            return row.keep_from(floor)


@kernel((LOGITS, DOUBLES, FLOAT, BOOL), exact=True)
def _floor(rising: Floats, weights: NDArray[np.float64], share: float, are_all: bool) -> float:
    """The least value that stays, or NaN if that depends on the values below these."""
    ranked, falling = rising[::-1], weights[::-1]
    sums, total = np.empty(max(len(ranked) - 2, 0)), 0.0
    for i in range(len(sums)):
        total += abs((falling[i] - falling[i + 1]) - (falling[i + 1] - falling[i + 2]))
        sums[i] = total
    if total == 0:
        return -math.inf if are_all else math.nan
    floor = float(ranked[np.searchsorted(sums, share * total, "right")])
    if are_all:
        return floor
    # A second difference is at most the two drops that it spans, and the drops add up to a weight.
    deepest = np.searchsorted(sums, share * (total + falling[-2] + falling[-1]), "right")
    return floor if deepest < len(sums) and ranked[deepest] == floor else math.nan
