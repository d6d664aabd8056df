import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, value_at
from samplerkit.backends.gpu.records import SLACK, jit, load_float, parameter
from samplerkit.backends.gpu.statistics import Statistics
from samplerkit.steps.builtin.typical import STEP

_MASS = parameter(STEP, "typical_p")


@jit
def typical_mass(statistics: Statistics, block: tl.tensor) -> tl.tensor:
    return statistics.total * load_float(block + _MASS) * (1 - SLACK)


@jit
def typical_centre(kept: Kept, statistics: Statistics) -> tl.tensor:
    """The value whose surprise is the entropy."""
    return value_at(kept, tl.log(statistics.total) - statistics.entropy)
