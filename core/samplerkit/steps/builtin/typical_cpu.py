import numpy as np

from samplerkit.arrays import Floats
from samplerkit.backends.cpu.jit import FLOAT32, LOGITS, Real, kernel
from samplerkit.backends.cpu.row import Row


def apply(row: Row) -> None:
    scores = _nearness(row.values, row.best, row.log_total - row.entropy)
    row.keep_scoring(scores, row.crossing(scores, row.settings.typical_p))


@kernel((LOGITS, FLOAT32, FLOAT32), exact=True)
def _nearness(values: Floats, best: Real, centre: Real) -> Floats:
    scores = np.empty_like(values)
    for i in range(len(values)):
        scores[i] = -abs(values[i] - best - centre)
    return scores
