import math

import numpy as np

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.cpu.jit import FLOAT32, IDS32, INDICES, INT, LOGITS, in_token_set, kernel
from samplerkit.backends.cpu.logits_kernels import MASKED, mask_outside
from samplerkit.backends.cpu.row import Row


def apply(row: Row) -> None:
    settings = row.settings
    if row.uniform() < settings.xtc_probability:
        threshold = settings.xtc_threshold
        floor = row.logit_of(math.log(threshold)) if threshold else -math.inf
        ceiling = _ceiling(row.values, row.ids, floor, row.chain.tables["xtc"], settings.min_keep)
        if ceiling < row.best:
            mask_outside(row.values, -math.inf, ceiling)
            row.changed(ceiling)


@kernel((LOGITS, INDICES, FLOAT32, IDS32, INT))
def _ceiling(values: Floats, ids: Ids, floor: float, protected: Ids, min_keep: int) -> float:
    """The least value from `floor` up, or infinity if those above it must not be masked."""
    ceiling = np.float32(np.inf)
    for value in values:
        if floor <= value < ceiling and value > MASKED:
            ceiling = value
    left = 0
    for i in range(len(values)):
        if values[i] > ceiling:
            if in_token_set(protected, 0, ids[i] if len(ids) else i):
                return math.inf
        elif values[i] > MASKED:
            left += 1
    return float(ceiling) if left >= min_keep else math.inf
