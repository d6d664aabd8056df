import triton.language as tl

from samplerkit.backends.gpu.lines import Line, crossing
from samplerkit.backends.gpu.records import INFINITY, SLACK, jit, load_float, parameter
from samplerkit.backends.gpu.statistics import Statistics
from samplerkit.steps.builtin.top_p import STEP

_MASS = parameter(STEP, "top_p")


@jit
def top_p_floor(
    line: Line, statistics: Statistics, block: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    target = statistics.total * load_float(block + _MASS) * (1 - SLACK)
    return crossing(line, statistics.best, tl.full([], INFINITY, tl.float32), target, True, BLOCK)
