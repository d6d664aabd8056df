import triton.language as tl

from samplerkit.backends.gpu.logits_passes import keep_between, load_block, statistics
from samplerkit.backends.gpu.records import INFINITY, jit, load_float, parameter
from samplerkit.steps.builtin.temperature import LARGEST_SCALED, SMALLEST_TEMPERATURE, STEP

_FIXED = parameter(STEP, "temperature")
_LOW = parameter(STEP, "dynatemp_low")
_HIGH = parameter(STEP, "dynatemp_high")
_EXPONENT = parameter(STEP, "dynatemp_exponent")
_LARGEST_SCALED = tl.constexpr(LARGEST_SCALED)
_SMALLEST_TEMPERATURE = tl.constexpr(SMALLEST_TEMPERATURE)


@jit
def apply_temperature(
    line: tl.tensor, size: tl.tensor, best: tl.tensor, block: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Returns the new best value."""
    divisor = load_float(block + _FIXED)
    low, high = load_float(block + _LOW), load_float(block + _HIGH)
    if high > low:
        _, entropy, count, _ = statistics(line, size, best, BLOCK)
        share = tl.minimum(tl.maximum(entropy / tl.log(tl.maximum(count, 2)), 0), 1)
        exponent = load_float(block + _EXPONENT)
        share = tl.where(exponent > 0, tl.exp(exponent * tl.log(share)), 1)
        divisor = tl.where(count > 1, low + (high - low) * share, 1)
    if divisor < _SMALLEST_TEMPERATURE:
        best = keep_between(line, size, best, INFINITY, best, INFINITY, BLOCK)
    else:
        shift = tl.where(tl.abs(best) > divisor * _LARGEST_SCALED, best, 0)
        best = _divide(line, size, shift, divisor, BLOCK)
    return best


@jit
def _divide(
    line: tl.tensor, size: tl.tensor, shift: tl.tensor, divisor: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    peaks = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, size, BLOCK):
        at, values = load_block(line, start, size, BLOCK)
        values = (values - shift) / divisor
        tl.store(line + at, values, mask=at < size)
        peaks = tl.where(values > peaks, values, peaks)
    tl.debug_barrier()
    return tl.max(peaks, 0)
