import math

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.cpu.jit import FLOAT, IDS32, INDICES, INT, LOGITS, in_token_set, kernel
from samplerkit.backends.cpu.logits_kernels import (
    LEAST_LIVE,
    MASKED,
    f32,
    places_from,
    softmax_moments,
    spread,
)
from samplerkit.backends.cpu.row import Row
from samplerkit.backends.randomness import uniform_bits
from samplerkit.backends.rounding import SLACK

_uniform_bits = kernel((INT, INT, INT))(uniform_bits)


def apply(row: Row) -> None:
    settings, (low, high) = row.settings, row.chain.key
    if _uniform_bits(low, high, row.position) / 2**24 < settings.xtc_probability:
        threshold, protected = settings.xtc_threshold, row.chain.tables["xtc"]
        best = _exclude(row.values, row.ids, row.best, threshold, protected, settings.min_keep)
        row.changed(best)


@kernel((LOGITS, INDICES, FLOAT, FLOAT, IDS32, INT), exact=True)
def _exclude(
    values: Floats, ids: Ids, best: float, threshold: float, protected: Ids, min_keep: int
) -> float:
    """Returns the new best value."""
    log_total, _ = softmax_moments(values, f32(best))
    floor = f32(best + (log_total + math.log(threshold) - SLACK))
    likely = places_from(values, max(floor, LEAST_LIVE))
    ceiling, gone = best, 0
    for place in likely:
        ceiling = min(ceiling, values[place])
    for place in likely:
        if values[place] > ceiling:
            if in_token_set(protected, 0, ids[place] if len(ids) else place):
                return best
            gone += 1
    if min_keep > 1 and spread(values, best)[0] - gone < min_keep:
        return best
    for place in likely:
        if values[place] > ceiling:
            values[place] = MASKED
    return ceiling
