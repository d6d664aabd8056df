import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, keep_up_to, value_at
from samplerkit.backends.gpu.lines import Line, load_block, tokens_at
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
def xtc_fires(row: Row, block: tl.tensor) -> tl.tensor:
    return uniform(row.record, row.length) < load_float(block + _PROBABILITY)


@jit
def xtc_floor(kept: Kept, statistics: Statistics, block: tl.tensor) -> tl.tensor:
    """The least value that reaches the threshold."""
    return value_at(kept, tl.log(statistics.total) + tl.log(load_float(block + _THRESHOLD)) - SLACK)


@jit
def apply_xtc(
    row: Row, line: Line, kept: Kept, statistics: Statistics, block: tl.tensor, BLOCK: tl.constexpr
) -> Kept:
    """The line must reach down to `xtc_floor`."""
    floor, table = xtc_floor(kept, statistics, block), table_at(row, block + TABLE)
    ceiling, protected = _least_likely(line, kept, floor, table, BLOCK)
    cuts, min_keep = (ceiling < kept.best) & (protected <= ceiling), tl.load(row.record + MIN_KEEP)
    if cuts & (min_keep > 1):
        cuts = statistics.live - _count_above(line, kept, ceiling, BLOCK) >= min_keep
    if cuts:
        kept = keep_up_to(kept, ceiling)
    return kept


@jit
def _least_likely(
    line: Line, kept: Kept, floor: tl.tensor, table: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The least live value from `floor` up, and the best protected one among those."""
    least = tl.full([BLOCK], INFINITY, tl.float32)
    protected = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, line.size, BLOCK):
        at, values = load_block(line, kept, start, BLOCK)
        likely = (values >= floor) & (values > -INFINITY)
        least = tl.where(likely & (values < least), values, least)
        is_protected = in_token_set(table, tokens_at(line, at, likely), likely)
        protected = tl.where(is_protected & (values > protected), values, protected)
    return tl.min(least, 0), tl.max(protected, 0)


@jit
def _count_above(line: Line, kept: Kept, ceiling: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    counts = tl.zeros([BLOCK], tl.int32)
    for start in range(0, line.size, BLOCK):
        _, values = load_block(line, kept, start, BLOCK)
        counts += (values > ceiling).to(tl.int32)
    return tl.sum(counts, 0)
