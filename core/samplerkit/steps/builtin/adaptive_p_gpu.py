import triton.language as tl

from samplerkit.backends.gpu.memory import recall
from samplerkit.backends.gpu.records import INFINITY, Row, jit, load_float, parameter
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
def adaptive_logits(p: tl.tensor, average: tl.tensor, block: tl.tensor) -> tl.tensor:
    aim = tl.minimum(tl.maximum(2 * load_float(block + _TARGET) - average, 0), 1)
    distance = tl.abs(p - aim) / _WIDTH
    return _PEAK_LOGIT - _SHARPNESS * distance * distance / (1 + distance)
