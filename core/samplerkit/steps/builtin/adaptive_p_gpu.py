import triton.language as tl

from samplerkit.backends.gpu.lines import Line, load_block, replace
from samplerkit.backends.gpu.memory import recall, remember_log_p
from samplerkit.backends.gpu.records import INFINITY, Row, jit, load_float, parameter
from samplerkit.backends.gpu.statistics import Statistics
from samplerkit.steps.builtin.adaptive_p import PEAK_LOGIT, SHARPNESS, STEP, WIDTH

_TARGET = parameter(STEP, "adaptive_target")
_DECAY = parameter(STEP, "adaptive_decay")
_PEAK_LOGIT, _SHARPNESS, _WIDTH = map(tl.constexpr, (PEAK_LOGIT, SHARPNESS, WIDTH))


@jit
def adaptive_p_state(row: Row, block: tl.tensor) -> tl.tensor:
    decay = load_float(block + _DECAY)
    average, log_p = recall(row, load_float(block + _TARGET))
    return tl.where(log_p > -INFINITY, decay * average + (1 - decay) * tl.exp(log_p), average)


@jit
def apply_adaptive_p(
    row: Row,
    line: Line,
    statistics: Statistics,
    block: tl.tensor,
    average: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    remember_log_p(row, line, statistics, BLOCK)
    aim = tl.minimum(tl.maximum(2 * load_float(block + _TARGET) - average, 0), 1)
    for start in range(0, line.size, BLOCK):
        at, values = load_block(line, start, BLOCK)
        distance = tl.abs(tl.exp(values - statistics.best) / statistics.total - aim) / _WIDTH
        reshaped = _PEAK_LOGIT - _SHARPNESS * distance * distance / (1 + distance)
        replace(line, at, tl.where(values > -INFINITY, reshaped, values))
