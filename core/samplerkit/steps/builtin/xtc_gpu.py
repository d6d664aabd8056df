import triton.language as tl

from samplerkit.backends.gpu.logits_passes import keep_between, load_block, statistics
from samplerkit.backends.gpu.records import (
    INFINITY,
    MIN_KEEP,
    SLACK,
    in_token_set,
    jit,
    load_float,
    parameter,
    uniform,
)
from samplerkit.steps.builtin.xtc import STEP

_PROBABILITY = parameter(STEP, "xtc_probability")
_THRESHOLD = parameter(STEP, "xtc_threshold")


@jit
def apply_xtc(
    line: tl.tensor,
    size: tl.tensor,
    best: tl.tensor,
    record: tl.tensor,
    block: tl.tensor,
    table: tl.tensor,
    position: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Returns the new best value."""
    fires = uniform(record, position) < load_float(block + _PROBABILITY)
    if fires:
        total, _, _, _ = statistics(line, size, best, BLOCK)
        floor = best + (tl.log(total) + tl.log(load_float(block + _THRESHOLD)) - SLACK)
        ceiling, protected = _least_likely(line, size, floor, table, BLOCK)
        if (ceiling < best) & (protected <= ceiling):
            min_keep = tl.load(record + MIN_KEEP)
            left = min_keep
            if min_keep > 1:
                left = _count_up_to(line, size, ceiling, BLOCK)
            if left >= min_keep:
                best = keep_between(line, size, best, INFINITY, -INFINITY, ceiling, BLOCK)
    return best


@jit
def _least_likely(
    line: tl.tensor, size: tl.tensor, floor: tl.tensor, table: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The least live value from `floor` up, and the best protected one among those."""
    least = tl.full([BLOCK], INFINITY, tl.float32)
    protected = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, size, BLOCK):
        at, values = load_block(line, start, size, BLOCK)
        likely = (values >= floor) & (values > -INFINITY)
        least = tl.where(likely & (values < least), values, least)
        is_protected = in_token_set(table, at, likely)
        protected = tl.where(is_protected & (values > protected), values, protected)
    return tl.min(least, 0), tl.max(protected, 0)


@jit
def _count_up_to(
    line: tl.tensor, size: tl.tensor, ceiling: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    counts = tl.zeros([BLOCK], tl.int32)
    for start in range(0, size, BLOCK):
        _, values = load_block(line, start, size, BLOCK)
        counts += ((values <= ceiling) & (values > -INFINITY)).to(tl.int32)
    return tl.sum(counts, 0)
