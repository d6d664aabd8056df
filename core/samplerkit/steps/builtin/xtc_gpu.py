import triton.language as tl

from samplerkit.backends.gpu.lines import Line, keep_between, load_block, tokens_at
from samplerkit.backends.gpu.records import (
    INFINITY,
    MIN_KEEP,
    SLACK,
    TABLE,
    Row,
    in_token_set,
    jit,
    load_float,
    parameter,
    table_at,
    uniform,
)
from samplerkit.backends.gpu.statistics import Statistics
from samplerkit.steps.builtin.xtc import STEP

_PROBABILITY = parameter(STEP, "xtc_probability")
_THRESHOLD = parameter(STEP, "xtc_threshold")


@jit
def apply_xtc(
    row: Row, line: Line, statistics: Statistics, block: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Returns the least value that could have made a difference."""
    floor = tl.full([], INFINITY, tl.float32)
    if uniform(row.record, row.length) < load_float(block + _PROBABILITY):
        best = statistics.best
        floor = best + (tl.log(statistics.total) + tl.log(load_float(block + _THRESHOLD)) - SLACK)
        ceiling, protected = _least_likely(line, floor, table_at(row, block + TABLE), BLOCK)
        if (ceiling < best) & (protected <= ceiling):  # noqa: SIM102
            if statistics.live - _count_above(line, ceiling, BLOCK) >= tl.load(
                row.record + MIN_KEEP
            ):
                keep_between(line, best, INFINITY, -INFINITY, ceiling, BLOCK)
    return floor


@jit
def _least_likely(
    line: Line, floor: tl.tensor, table: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The least live value from `floor` up, and the best protected one among those."""
    least = tl.full([BLOCK], INFINITY, tl.float32)
    protected = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, line.size, BLOCK):
        at, values = load_block(line, start, BLOCK)
        likely = (values >= floor) & (values > -INFINITY)
        least = tl.where(likely & (values < least), values, least)
        is_protected = in_token_set(table, tokens_at(line, at, likely), likely)
        protected = tl.where(is_protected & (values > protected), values, protected)
    return tl.min(least, 0), tl.max(protected, 0)


@jit
def _count_above(line: Line, ceiling: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    counts = tl.zeros([BLOCK], tl.int32)
    for start in range(0, line.size, BLOCK):
        _, values = load_block(line, start, BLOCK)
        counts += (values > ceiling).to(tl.int32)
    return tl.sum(counts, 0)
