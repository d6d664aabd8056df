import triton.language as tl

from samplerkit.backends.gpu.records import jit, load_float, parameter
from samplerkit.steps.builtin.smoothing import STEP, WIDEST_GAP

_FACTOR = parameter(STEP, "smoothing_factor")
_CURVE = parameter(STEP, "smoothing_curve")
_WIDEST_GAP = tl.constexpr(WIDEST_GAP)


@jit
def smoothed(logits: tl.tensor, best: tl.tensor, block: tl.tensor) -> tl.tensor:
    factor, curve = load_float(block + _FACTOR), load_float(block + _CURVE)
    gap = tl.maximum(logits - best, -_WIDEST_GAP)
    return best - factor * (gap * gap * ((3 - curve) / 2 - (curve - 1) / 2 * gap))
