import triton.language as tl

from samplerkit.backends.gpu.records import jit, parameter
from samplerkit.steps.builtin.top_k import STEP

_K = parameter(STEP, "top_k")


@jit
def top_k_count(block: tl.tensor) -> tl.tensor:
    return tl.load(block + _K)
