import triton.language as tl

from samplerkit.backends.gpu.records import SLACK, jit, load_float, parameter
from samplerkit.backends.gpu.statistics import Statistics
from samplerkit.steps.builtin.top_p import STEP

_MASS = parameter(STEP, "top_p")


@jit
def top_p_mass(statistics: Statistics, block: tl.tensor) -> tl.tensor:
    return statistics.total * load_float(block + _MASS) * (1 - SLACK)
