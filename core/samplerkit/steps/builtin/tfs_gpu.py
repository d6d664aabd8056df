from collections.abc import Sequence
from typing import Any

import triton.language as tl

from samplerkit.backends.gpu.lines import Line, load_block
from samplerkit.backends.gpu.records import INFINITY, jit, load_float, parameter
from samplerkit.backends.gpu.survivors import append
from samplerkit.steps.base import Step
from samplerkit.steps.builtin.tfs import STEP

_SHARE = parameter(STEP, "tfs")
_FEW = 3000


def leaves_few(before: Sequence[Step], settings: Any) -> bool:
    """Whether these steps leave few enough of a model's usual logits for one program to sort."""
    names = {step.name for step in before}
    hottest = max(settings.temperature, settings.dynatemp_high) if "temperature" in names else 1
    by_min_p = "min_p" in names and settings.min_p >= 0.01 and hottest <= 2
    by_top_p = "top_p" in names and settings.top_p <= 0.95 and hottest <= 1
    by_top_k = "top_k" in names and settings.top_k <= _FEW
    by_probability = (by_min_p or by_top_p) and "smoothing" not in names
    return bool((by_top_k or by_probability) and settings.min_keep <= _FEW)


@jit
def tfs_floor(
    line: Line, best: tl.tensor, block: tl.tensor, ranked: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """`ranked` is room for the line's live values."""
    size = 0
    for start in range(0, line.size, BLOCK):
        _, values = load_block(line, start, BLOCK)
        places, size = append(size, values > -INFINITY)
        tl.store(ranked + places, values, mask=values > -INFINITY)
    _sort(ranked, size, BLOCK)

    total = tl.full([], 0, tl.float32)
    for start in range(0, size - 2, BLOCK):
        total = tl.max(_running_sums(ranked, size, best, start, total, BLOCK), 0)
    so_far = tl.full([], 0, tl.float32)
    last = 0
    for start in range(0, size - 2, BLOCK):
        sums = _running_sums(ranked, size, best, start, so_far, BLOCK)
        within = (start + tl.arange(0, BLOCK) < size - 2) & (
            sums <= load_float(block + _SHARE) * total
        )
        last += tl.sum(within.to(tl.int32), 0)
        so_far = tl.max(sums, 0)
    return tl.where(total > 0, tl.load(ranked + last), -INFINITY)


@jit
def _running_sums(
    ranked: tl.tensor,
    size: tl.tensor,
    best: tl.tensor,
    start: tl.tensor,
    before: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Of the second differences. Within one program, a scan adds in a fixed order."""
    at = start + tl.arange(0, BLOCK)
    first = _weights(ranked + at, at < size - 2, best)
    second = _weights(ranked + at + 1, at < size - 2, best)
    third = _weights(ranked + at + 2, at < size - 2, best)
    return before + tl.cumsum(tl.abs(first - 2 * second + third).to(tl.float32), 0)


@jit
def _weights(logits: tl.tensor, mask: tl.tensor, best: tl.tensor) -> tl.tensor:
    """In a flat row, the second differences are smaller than float32's rounding."""
    return tl.exp(tl.load(logits, mask=mask, other=-INFINITY).to(tl.float64) - best.to(tl.float64))


@jit
def _sort(values: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Best first. Every exchange of this bitonic network points one way, so any size will do."""
    run = 1
    while run < size:
        distance = run
        while distance > 0:
            tl.debug_barrier()
            for start in range(0, size // 2 + distance, BLOCK):
                pair = start + tl.arange(0, BLOCK)
                early = 2 * pair - (pair & (distance - 1))
                late = early ^ tl.where(distance == run, 2 * run - 1, distance)
                one, other = (
                    tl.load(values + early, late < size),
                    tl.load(values + late, late < size),
                )
                tl.debug_barrier()
                tl.store(values + early, other, mask=(late < size) & (other > one))
                tl.store(values + late, one, mask=(late < size) & (other > one))
            distance //= 2
        run *= 2
    tl.debug_barrier()
