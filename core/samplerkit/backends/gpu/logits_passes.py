"""Triton functions that each make one pass over a row of logits, or a search of such passes."""

import triton.language as tl

from samplerkit.backends.gpu.records import INFINITY, jit


@jit
def load_block(
    line: tl.tensor, start: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    at = start + tl.arange(0, BLOCK)
    return at, tl.load(line + at, mask=at < size, other=-INFINITY)


@jit
def _score(values: tl.tensor, best: tl.tensor, centre: tl.tensor) -> tl.tensor:
    """What a cut ranks by: nearness to best + centre, or with an infinite centre the value."""
    return tl.where(centre < INFINITY, -tl.abs(values - best - centre), values)


@jit
def find_best(line: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    peaks = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, size, BLOCK):
        _, values = load_block(line, start, size, BLOCK)
        peaks = tl.where(values > peaks, values, peaks)
    return tl.max(peaks, 0)


@jit
def statistics(
    line: tl.tensor, size: tl.tensor, best: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The sum of exp(value - best), the entropy, and the live values' number and mean gap."""
    weights = tl.zeros([BLOCK], tl.float32)
    moments = tl.zeros([BLOCK], tl.float32)
    counts = tl.zeros([BLOCK], tl.float32)
    gaps = tl.zeros([BLOCK], tl.float32)
    for start in range(0, size, BLOCK):
        _, values = load_block(line, start, size, BLOCK)
        live = values > -INFINITY
        gap = tl.where(live, values - best, 0)
        weight = tl.where(live, tl.exp(gap), 0)
        weights += weight
        moments += weight * tl.where(weight > 0, gap, 0)
        counts += live.to(tl.float32)
        gaps += gap
    total, count = tl.sum(weights, 0), tl.sum(counts, 0)
    return total, tl.log(total) - tl.sum(moments, 0) / total, count, tl.sum(gaps, 0) / count


@jit
def sum_of_squares(
    line: tl.tensor, size: tl.tensor, best: tl.tensor, mean_gap: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, size, BLOCK):
        _, values = load_block(line, start, size, BLOCK)
        deviation = tl.where(values > -INFINITY, values - best - mean_gap, 0)
        squares += deviation * deviation
    return tl.sum(squares, 0)


@jit
def _split(
    line: tl.tensor,
    size: tl.tensor,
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
    for start in range(0, size, BLOCK):
        _, values = load_block(line, start, size, BLOCK)
        score = _score(values, best, centre)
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
    line: tl.tensor,
    size: tl.tensor,
    best: tl.tensor,
    centre: tl.tensor,
    target: tl.tensor,
    BY_MASS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Going down the scores, the one at which their mass or number reaches `target`.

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
        amount, above, below = _split(line, size, best, centre, probe, BY_MASS, BLOCK)
        enough = (amount >= target) & (above < INFINITY)
        low = tl.where(enough, above, low)
        high = tl.where(enough, high, below)
    return low


@jit
def keep_between(
    line: tl.tensor,
    size: tl.tensor,
    best: tl.tensor,
    centre: tl.tensor,
    floor: tl.tensor,
    ceiling: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Mask the scores outside the bounds. Returns the new best value."""
    peaks = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, size, BLOCK):
        at, values = load_block(line, start, size, BLOCK)
        score = _score(values, best, centre)
        kept = (score >= floor) & (score <= ceiling)
        tl.store(line + at, tl.where(kept, values, -INFINITY), mask=at < size)
        peaks = tl.where(kept & (values > peaks), values, peaks)
    tl.debug_barrier()
    return tl.max(peaks, 0)
