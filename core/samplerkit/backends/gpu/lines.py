"""Passes over a line of logits, and searches made of such passes."""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.records import INFINITY, MASKED_FROM, jit


class Line(NamedTuple):
    """The logits that one program works on: a row's survivors, one of its tiles, or all of it."""

    logits: tl.tensor
    size: tl.tensor
    # How many have their token in a list: all survivors. Otherwise tokens count up from `first`.
    listed: tl.tensor
    tokens: tl.tensor
    first: tl.tensor


@jit
def load_block(line: Line, start: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Places and values, with -inf for every kind of mask."""
    at = start + tl.arange(0, BLOCK)
    values = tl.load(line.logits + at, mask=at < line.size, other=-INFINITY)
    return at, tl.where(values > MASKED_FROM, values, -INFINITY)


@jit
def tokens_at(line: Line, at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    listed = tl.load(line.tokens + at, mask=mask & (at < line.listed), other=0)
    return tl.where(at < line.listed, listed, line.first + at)


@jit
def score_of(values: tl.tensor, best: tl.tensor, centre: tl.tensor) -> tl.tensor:
    """What a cut ranks by: nearness to best + centre, or with an infinite centre the value."""
    return tl.where(centre < INFINITY, -tl.abs(values - best - centre), values)


@jit
def _split(
    line: Line,
    best: tl.tensor,
    centre: tl.tensor,
    probe: tl.tensor,
    BY_MASS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The mass or number of scores from `probe` up, the least of them, and the next one below."""
    amounts = tl.zeros([BLOCK], tl.float32)
    above = tl.full([BLOCK], INFINITY, tl.float32)
    below = tl.full([BLOCK], -INFINITY, tl.float32)
    # Over a whole row, one load at a time would leave the program waiting for memory.
    for start in tl.range(0, line.size, BLOCK, loop_unroll_factor=2):
        _, values = load_block(line, start, BLOCK)
        score = score_of(values, best, centre)
        reaches = (score >= probe) & (score > -INFINITY)
        if BY_MASS:
            amounts += tl.where(reaches, tl.exp(values - best), 0)
        else:
            amounts += reaches.to(tl.float32)
        above = tl.where(reaches & (score < above), score, above)
        below = tl.where((score < probe) & (score > below), score, below)
    return tl.sum(amounts, 0), tl.min(above, 0), tl.max(below, 0)


@jit
def crossing(
    line: Line,
    best: tl.tensor,
    centre: tl.tensor,
    target: tl.tensor,
    BY_MASS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Going down the scores, the one at which their mass or number reaches `target`; or -inf.

    It needs no sort and no scratch. Both bounds move to real scores, so the search ends exactly.
    """
    low = tl.full([], -INFINITY, tl.float32)
    high = tl.where(centre < INFINITY, 0.0, best)
    depth = tl.full([], 4, tl.float32)
    while low < high:
        # Most cuts are near the top, so deepen by doubling until there is a lower bound.
        probe = tl.where(low > -INFINITY, low * 0.5 + high * 0.5, high - depth)
        probe = tl.where(probe > low, tl.minimum(probe, high), high)
        depth += depth
        amount, above, below = _split(line, best, centre, probe, BY_MASS, BLOCK)
        enough = (amount >= target) & (above < INFINITY)
        low = tl.where(enough, above, low)
        high = tl.where(enough, high, below)
    return low


@jit
def keep_between(
    line: Line,
    best: tl.tensor,
    centre: tl.tensor,
    floor: tl.tensor,
    ceiling: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Mask the scores outside the bounds."""
    for start in range(0, line.size, BLOCK):
        at, values = load_block(line, start, BLOCK)
        score = score_of(values, best, centre)
        replace(line, at, tl.where((score >= floor) & (score <= ceiling), values, -INFINITY))


@jit
def replace(line: Line, at: tl.tensor, values: tl.tensor) -> None:
    # A small block is loaded by several warps, of which only one stores it.
    tl.debug_barrier()
    tl.store(line.logits + at, values, mask=at < line.size)


@jit
def least_of(line: Line, BLOCK: tl.constexpr) -> tl.tensor:
    least = tl.full([BLOCK], INFINITY, tl.float32)
    for start in range(0, line.size, BLOCK):
        at, values = load_block(line, start, BLOCK)
        least = tl.where((at < line.size) & (values < least), values, least)
    return tl.min(least, 0)
