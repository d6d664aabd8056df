import math

from samplerkit.arrays import Floats
from samplerkit.backends.cpu.jit import FLOAT32, LOGITS, kernel, select
from samplerkit.backends.cpu.logits_kernels import LEAST_LIVE, MASKED
from samplerkit.backends.cpu.row import Row
from samplerkit.steps.builtin.temperature import LARGEST_SCALED, SMALLEST_TEMPERATURE


def apply(row: Row) -> None:
    settings, best = row.settings, row.best
    temperature, low, high = settings.temperature, settings.dynatemp_low, settings.dynatemp_high
    if high > low:
        count, _ = row.spread()
        if count == 1:
            return
        share = min(max(row.entropy / math.log(count), 0), 1) ** settings.dynatemp_exponent
        temperature = low + (high - low) * share
    if temperature < SMALLEST_TEMPERATURE:
        row.cut(best)
    else:
        shift = best if abs(best) > LARGEST_SCALED * temperature else 0.0
        row.changed(_divide(row.values, best, shift, temperature))


@kernel((LOGITS, FLOAT32, FLOAT32, FLOAT32), exact=True)
def _divide(values: Floats, best: float, shift: float, temperature: float) -> float:
    """Returns the new best value."""
    for i in range(len(values)):
        values[i] = select(values[i] >= LEAST_LIVE, (values[i] - shift) / temperature, MASKED)
    return (best - shift) / temperature
