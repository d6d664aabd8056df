import numpy as np

from samplerkit.arrays import Floats
from samplerkit.backends.cpu.jit import FLOAT32, LOGITS, kernel, select
from samplerkit.backends.cpu.logits_kernels import LEAST_LIVE, masked_unless
from samplerkit.backends.cpu.row import Row
from samplerkit.steps.builtin.smoothing import WIDEST_GAP


def apply(row: Row) -> None:
    _smooth(row.values, row.best, row.settings.smoothing_factor, row.settings.smoothing_curve)
    row.changed(row.best)


@kernel((LOGITS, FLOAT32, FLOAT32, FLOAT32), exact=True)
def _smooth(values: Floats, best: float, factor: float, curve: float) -> None:
    square, cube = np.float32((3 - curve) / 2), np.float32((curve - 1) / 2)
    for i in range(len(values)):
        gap = select(values[i] - best > -WIDEST_GAP, values[i] - best, -WIDEST_GAP)
        smoothed = best - factor * (gap * gap * (square - cube * gap))
        values[i] = masked_unless(values[i] >= LEAST_LIVE, smoothed)
