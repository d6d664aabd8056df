import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, keep_from
from samplerkit.backends.gpu.records import jit, load_float, parameter
from samplerkit.backends.gpu.statistics import Statistics
from samplerkit.steps.builtin.temperature import LARGEST_SCALED, SMALLEST_TEMPERATURE, STEP

_FIXED = parameter(STEP, "temperature")
_LOW = parameter(STEP, "dynatemp_low")
_HIGH = parameter(STEP, "dynatemp_high")
_EXPONENT = parameter(STEP, "dynatemp_exponent")
_LARGEST_SCALED = tl.constexpr(LARGEST_SCALED)
_SMALLEST_TEMPERATURE = tl.constexpr(SMALLEST_TEMPERATURE)


@jit
def fixed_temperature(block: tl.tensor) -> tl.tensor:
    return load_float(block + _FIXED)


@jit
def apply_temperature(kept: Kept, statistics: Statistics, block: tl.tensor) -> Kept:
    divisor = fixed_temperature(block)
    low, high = load_float(block + _LOW), load_float(block + _HIGH)
    if high > low:
        share = statistics.entropy / tl.log(tl.maximum(statistics.live, 2))
        share = tl.minimum(tl.maximum(share, 0), 1)
        exponent = load_float(block + _EXPONENT)
        share = tl.where(exponent > 0, tl.exp(exponent * tl.log(share)), 1)
        divisor = tl.where(statistics.live > 1, low + (high - low) * share, 1)
    if divisor < _SMALLEST_TEMPERATURE:
        kept = keep_from(kept, kept.best)
    else:
        shift = tl.where(tl.abs(kept.best) > divisor * _LARGEST_SCALED, kept.best, 0)
        kept = Kept(kept.low, kept.high, kept.best, shift, divisor)
    return kept
