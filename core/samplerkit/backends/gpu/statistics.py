"""A distribution's statistics, from a line or from a row's tiles. Sums have a fixed order."""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, gaps_of, scalar
from samplerkit.backends.gpu.lines import Line, load_block
from samplerkit.backends.gpu.records import INFINITY, jit

# The bits with which a step asks for statistics. ENTROPY comes with TOTAL. SPREAD is the live
# values' number and standard deviation.
TOTAL, ENTROPY, SPREAD = map(tl.constexpr, (1, 2, 4))

# A tile's part: its best value, and of its live values' gaps below that the sum of exp(gap), the
# sum of gap * exp(gap), their number, their mean, and their squared distances from it.
_BEST, _TOTAL, _MOMENT, _COUNT, _MEAN, _SQUARES, PART_WIDTH = map(tl.constexpr, range(7))


class Statistics(NamedTuple):
    """Of the logits after the temperature. Those that were not asked for are merely finite."""

    # The sum of exp(gap).
    total: tl.tensor
    entropy: tl.tensor
    live: tl.tensor
    deviation: tl.tensor


@jit
def measure_tile(
    values: tl.tensor, best: tl.tensor, scale: tl.tensor, needs: tl.tensor, part: tl.tensor
) -> None:
    """Store the part that these values have once they are multiplied by `scale`."""
    tl.store(part + _BEST, best)
    # The gaps of a tile with no live value are all -inf.
    gaps = (values - tl.where(best > -INFINITY, best, 0)) * scale
    # Apart from the others, so that the usual case does not pay for their registers.
    if needs & (TOTAL | ENTROPY | SPREAD) == TOTAL:
        tl.store(part + _TOTAL, tl.sum(tl.exp(gaps), 0))
    else:
        _measure_more(gaps, needs, part)


@jit
def _measure_more(gaps: tl.tensor, needs: tl.tensor, part: tl.tensor) -> None:
    if needs & SPREAD:
        count = tl.sum((gaps > -INFINITY).to(tl.float32), 0)
        mean = tl.sum(tl.where(gaps > -INFINITY, gaps, 0), 0) / tl.maximum(count, 1)
        tl.store(part + _COUNT, count)
        tl.store(part + _MEAN, mean)
        tl.store(part + _SQUARES, tl.sum(_squares(gaps, mean), 0))
    if needs & TOTAL:
        tl.store(part + _TOTAL, tl.sum(tl.exp(gaps), 0))
        tl.store(part + _MOMENT, tl.sum(_moments(gaps), 0))


@jit
def combine(
    parts: tl.tensor, tiles: tl.tensor, scale: tl.tensor, needs: tl.tensor, MOST: tl.constexpr
) -> tuple[tl.tensor, Statistics]:
    """The row's best value and its statistics, from the parts of up to MOST tiles."""
    used, part = tl.arange(0, MOST) < tiles, parts + PART_WIDTH * tl.arange(0, MOST)
    bests = tl.load(part + _BEST, mask=used, other=-INFINITY)
    best = tl.max(bests, 0)
    gaps = (bests - best) * scale
    total, entropy, live, deviation = scalar(1), scalar(0), scalar(0), scalar(0)
    if needs & TOTAL:
        totals = tl.load(part + _TOTAL, used, 0)
        total = tl.sum(tl.exp(gaps) * totals, 0)
        if needs & ENTROPY:
            moments = tl.exp(gaps) * tl.load(part + _MOMENT, used, 0) + _moments(gaps) * totals
            entropy = tl.log(total) - tl.sum(moments, 0) / total
    if needs & SPREAD:
        counts = tl.load(part + _COUNT, used, 0)
        means = tl.where(counts > 0, tl.load(part + _MEAN, used, 0) + gaps, 0)
        live = tl.sum(counts, 0)
        distances = means - tl.sum(counts * means, 0) / live
        squares = tl.load(part + _SQUARES, used, 0) + counts * distances * distances
        deviation = tl.sqrt(tl.sum(squares, 0) / live)
    return best, Statistics(total, entropy, live, deviation)


@jit
def measure(line: Line, kept: Kept, needs: tl.tensor, BLOCK: tl.constexpr) -> Statistics:
    """The line must have every token that is kept."""
    total, entropy, live, deviation = scalar(1), scalar(0), scalar(0), scalar(0)
    if needs & TOTAL:
        weights, moments = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        # Over a whole row, one load at a time would leave the program waiting for memory.
        for start in tl.range(0, line.size, BLOCK, loop_unroll_factor=4):
            gaps = _load_gaps(line, kept, start, BLOCK)
            weights += tl.exp(gaps)
            moments += _moments(gaps)
        total = tl.sum(weights, 0)
        if needs & ENTROPY:
            entropy = tl.log(total) - tl.sum(moments, 0) / total
    if needs & SPREAD:
        counts, sums = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        for start in range(0, line.size, BLOCK):
            gaps = _load_gaps(line, kept, start, BLOCK)
            counts += (gaps > -INFINITY).to(tl.float32)
            sums += tl.where(gaps > -INFINITY, gaps, 0)
        live = tl.sum(counts, 0)
        mean, squares = tl.sum(sums, 0) / live, tl.zeros([BLOCK], tl.float32)
        for start in range(0, line.size, BLOCK):
            squares += _squares(_load_gaps(line, kept, start, BLOCK), mean)
        deviation = tl.sqrt(tl.sum(squares, 0) / live)
    return Statistics(total, entropy, live, deviation)


@jit
def _load_gaps(line: Line, kept: Kept, start: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    _, values = load_block(line, kept, start, BLOCK)
    return gaps_of(kept, values)


@jit
def _moments(gaps: tl.tensor) -> tl.tensor:
    return tl.where(gaps > -INFINITY, gaps * tl.exp(gaps), 0)


@jit
def _squares(gaps: tl.tensor, mean: tl.tensor) -> tl.tensor:
    return tl.where(gaps > -INFINITY, (gaps - mean) * (gaps - mean), 0)
