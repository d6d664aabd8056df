import triton.language as tl

from samplerkit.backends.gpu.lines import Line, crossing
from samplerkit.backends.gpu.records import SLACK, jit, load_float, parameter
from samplerkit.backends.gpu.statistics import Statistics
from samplerkit.steps.builtin.typical import STEP

_MASS = parameter(STEP, "typical_p")


@jit
def typical_floor(
    line: Line, statistics: Statistics, block: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The least score that stays, and the gap below the best that scores highest."""
    centre = tl.log(statistics.total) - statistics.entropy
    target = statistics.total * load_float(block + _MASS) * (1 - SLACK)
    return crossing(line, statistics.best, centre, target, True, BLOCK), centre
