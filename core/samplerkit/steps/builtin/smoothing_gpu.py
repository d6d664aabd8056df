import triton.language as tl

from samplerkit.backends.gpu.lines import Line, load_block, replace
from samplerkit.backends.gpu.records import INFINITY, jit, load_float, parameter
from samplerkit.steps.builtin.smoothing import STEP, WIDEST_GAP

_FACTOR = parameter(STEP, "smoothing_factor")
_CURVE = parameter(STEP, "smoothing_curve")
_WIDEST_GAP = tl.constexpr(WIDEST_GAP)


@jit
def apply_smoothing(line: Line, best: tl.tensor, block: tl.tensor, BLOCK: tl.constexpr) -> None:
    factor, curve = load_float(block + _FACTOR), load_float(block + _CURVE)
    for start in range(0, line.size, BLOCK):
        at, values = load_block(line, start, BLOCK)
        gap = tl.maximum(values - best, -_WIDEST_GAP)
        smoothed = best - factor * (gap * gap * ((3 - curve) / 2 - (curve - 1) / 2 * gap))
        replace(line, at, tl.where(values > -INFINITY, smoothed, values))
