import math

import numpy as np

from samplerkit.backends.cpu.row import Row


def apply(row: Row) -> None:
    ranked = np.sort(row.values[row.values > -math.inf])[::-1]
    sums = np.abs(np.diff(np.exp(ranked.astype(np.float64) - row.best), n=2)).cumsum()
    if len(sums) and sums[-1] > 0:
        row.keep_from(float(ranked[sums.searchsorted(row.settings.tfs * sums[-1], "right")]))
