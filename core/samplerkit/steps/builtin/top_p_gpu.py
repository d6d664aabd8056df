import triton.language as tl

from samplerkit.backends.gpu.logits_passes import crossing, statistics
from samplerkit.backends.gpu.records import INFINITY, SLACK, jit, load_float, parameter
from samplerkit.steps.builtin.top_p import STEP

_MASS = parameter(STEP, "top_p")


@jit
def top_p_floor(
    line: tl.tensor, size: tl.tensor, best: tl.tensor, block: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    total, _, _, _ = statistics(line, size, best, BLOCK)
    target = total * load_float(block + _MASS) * (1 - SLACK)
    return crossing(line, size, best, tl.full([], INFINITY, tl.float32), target, True, BLOCK)
