import triton.language as tl

from samplerkit.backends.gpu.logits_passes import crossing, statistics
from samplerkit.backends.gpu.records import SLACK, jit, load_float, parameter
from samplerkit.steps.builtin.typical import STEP

_MASS = parameter(STEP, "typical_p")


@jit
def typical_floor(
    line: tl.tensor, size: tl.tensor, best: tl.tensor, block: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The least score that stays, and the gap below the best that scores highest."""
    total, entropy, _, _ = statistics(line, size, best, BLOCK)
    centre = tl.log(total) - entropy
    target = total * load_float(block + _MASS) * (1 - SLACK)
    floor = crossing(line, size, best, centre, target, True, BLOCK)
    return floor, centre
