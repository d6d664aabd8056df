"""A distribution's statistics: taken for each part of it, and combined in a fixed order."""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.lines import Line, load_block
from samplerkit.backends.gpu.records import INFINITY, jit

# A part's best value, and of its live values' gaps below that: the sum of exp(gap), the sum of
# gap * exp(gap), their number, their mean, and their squared distances from it.
_BEST, _TOTAL, _MOMENT, _COUNT, _MEAN, _SQUARES, PART_WIDTH = map(tl.constexpr, range(7))


class Statistics(NamedTuple):
    best: tl.tensor
    # The sum of exp(value - best).
    total: tl.tensor
    entropy: tl.tensor
    # The live values' number and standard deviation.
    live: tl.tensor
    deviation: tl.tensor


@jit
def measure_part(values: tl.tensor, scale: tl.tensor, part: tl.tensor) -> None:
    """Store the statistics that these values have once they are multiplied by `scale`."""
    best, live = tl.max(values, 0), values > -INFINITY
    gaps = tl.where(live, (values - best) * scale, 0)
    weights = tl.where(live, tl.exp(gaps), 0)
    count = tl.sum(live.to(tl.float32), 0)
    mean = tl.sum(gaps, 0) / tl.maximum(count, 1)
    distances = tl.where(live, gaps - mean, 0)
    tl.store(part + _BEST, best)
    tl.store(part + _TOTAL, tl.sum(weights, 0))
    tl.store(part + _MOMENT, tl.sum(tl.where(weights > 0, weights * gaps, 0), 0))
    tl.store(part + _COUNT, count)
    tl.store(part + _MEAN, mean)
    tl.store(part + _SQUARES, tl.sum(distances * distances, 0))


@jit
def combine(parts: tl.tensor, size: tl.tensor, scale: tl.tensor, MOST: tl.constexpr) -> Statistics:
    """The statistics of `size` parts together. Only `best` is not scaled."""
    used = tl.arange(0, MOST) < size
    part = parts + PART_WIDTH * tl.arange(0, MOST)
    bests = tl.load(part + _BEST, mask=used, other=-INFINITY)
    totals, counts = tl.load(part + _TOTAL, used, 0), tl.load(part + _COUNT, used, 0)
    best = tl.max(bests, 0)
    gaps = tl.where(counts > 0, (bests - best) * scale, 0)
    weights = tl.exp(gaps)
    moments = weights * (tl.load(part + _MOMENT, used, 0) + gaps * totals)
    total, count = tl.sum(weights * totals, 0), tl.sum(counts, 0)
    entropy = tl.log(total) - tl.sum(tl.where(weights > 0, moments, 0), 0) / total
    means = tl.load(part + _MEAN, used, 0) + gaps
    distances = means - tl.sum(counts * means, 0) / count
    squares = tl.load(part + _SQUARES, used, 0) + counts * distances * distances
    return Statistics(best, total, entropy, count, tl.sqrt(tl.sum(squares, 0) / count))


@jit
def measure(line: Line, parts: tl.tensor, BLOCK: tl.constexpr) -> Statistics:
    tl.debug_barrier()
    for start in range(0, line.size, BLOCK):
        _, values = load_block(line, start, BLOCK)
        measure_part(values, 1.0, parts + PART_WIDTH * (start // BLOCK))
    tl.debug_barrier()
    statistics: Statistics = combine(parts, tl.cdiv(line.size, BLOCK), 1.0, BLOCK)
    return statistics
