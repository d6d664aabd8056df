import math

import triton.language as tl

from samplerkit.backends.gpu.memory import recall
from samplerkit.backends.gpu.records import INFINITY, SLACK, Row, jit, load_float, parameter
from samplerkit.backends.gpu.statistics import Statistics
from samplerkit.steps.builtin.mirostat import STEP

_TAU = parameter(STEP, "mirostat_tau")
_ETA = parameter(STEP, "mirostat_eta")
_LN_2 = tl.constexpr(math.log(2))


@jit
def mirostat_state(row: Row, block: tl.tensor) -> tl.tensor:
    tau = load_float(block + _TAU)
    mu, log_p = recall(row, 2 * tau)
    return tl.where(log_p > -INFINITY, mu - load_float(block + _ETA) * (-log_p / _LN_2 - tau), mu)


@jit
def mirostat_gap(statistics: Statistics, mu: tl.tensor) -> tl.tensor:
    """How far the least logit that stays lies above the best one."""
    return tl.minimum(tl.log(statistics.total) - mu * _LN_2 - SLACK, 0)
