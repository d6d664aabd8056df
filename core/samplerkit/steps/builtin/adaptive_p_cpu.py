import math

from samplerkit.arrays import Floats
from samplerkit.backends.cpu import draws
from samplerkit.backends.cpu.jit import FLOAT32, LOGITS, Real, kernel
from samplerkit.backends.cpu.logits_kernels import LEAST_LIVE, f32, masked_unless, weight_of
from samplerkit.backends.cpu.row import Row
from samplerkit.steps.builtin.adaptive_p import PEAK_LOGIT, SHARPNESS, WIDTH


def apply(row: Row) -> None:
    target, decay = row.settings.adaptive_target, row.settings.adaptive_decay
    average, log_p = draws.recall(row, initial=target)
    if log_p is not None:
        average = decay * average + (1 - decay) * math.exp(log_p)
    draws.remember(row, average)
    aim = min(max(2 * target - average, 0), 1)
    _reshape(row.values, row.best, math.exp(-row.log_total), aim)
    row.changed(None)


@kernel((LOGITS, FLOAT32, FLOAT32, FLOAT32), exact=True)
def _reshape(values: Floats, best: Real, best_p: Real, aim: Real) -> None:
    for i in range(len(values)):
        distance = abs(weight_of(values[i] - best) * best_p - aim) / f32(WIDTH)
        logit = f32(PEAK_LOGIT) - f32(SHARPNESS) * distance * distance / (f32(1) + distance)
        values[i] = masked_unless(values[i] >= LEAST_LIVE, logit)
