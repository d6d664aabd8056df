"""Sorting kept values, best first: a line by one program, or a row by a program for each tile."""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept
from samplerkit.backends.gpu.lines import Line, append, load_block
from samplerkit.backends.gpu.records import INFINITY, jit


class Ranking(NamedTuple):
    # [vocab]: the result.
    ranked: tl.tensor
    # [tiles, TILE] and [tiles]: each tile's values in order, and their number.
    runs: tl.tensor
    run_sizes: tl.tensor


@jit
def sort_line(line: Line, kept: Kept, ranked: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Put the kept values into `ranked`, and return their number."""
    size = 0
    # Other warps may still be reading an earlier ranking.
    tl.debug_barrier()
    for start in range(0, line.size, BLOCK):
        _, values = load_block(line, kept, start, BLOCK)
        places, size = append(size, values > -INFINITY)
        tl.store(ranked + places, values, mask=values > -INFINITY)
    _sort(ranked, size, BLOCK)
    return size


@jit
def _sort(values: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Every exchange of this bitonic network points one way, so any size will do."""
    run = 1
    while run < size:
        distance = run
        while distance > 0:
            tl.debug_barrier()
            for start in range(0, size // 2 + distance, BLOCK):
                pair = start + tl.arange(0, BLOCK)
                early = 2 * pair - (pair & (distance - 1))
                late = early ^ tl.where(distance == run, 2 * run - 1, distance)
                one = tl.load(values + early, late < size)
                other = tl.load(values + late, late < size)
                # A small block is loaded by several warps, of which only one stores it.
                tl.debug_barrier()
                tl.store(values + early, other, mask=(late < size) & (other > one))
                tl.store(values + late, one, mask=(late < size) & (other > one))
            distance //= 2
        run *= 2
    tl.debug_barrier()


@jit
def merge_run(ranking: Ranking, TILE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Put this program's run in its places: each value goes after all that come before it.

    Of equal values, those of an earlier tile come first, so no two get the same place.
    """
    own = tl.program_id(0)
    size = tl.load(ranking.run_sizes + own)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(ranking.runs + own * TILE + at, mask=at < size, other=INFINITY)
        places = at
        for tile in range(tl.num_programs(0)):
            if tile != own:
                run, run_size = ranking.runs + tile * TILE, tl.load(ranking.run_sizes + tile)
                places += _count_before(values, run, run_size, tile < own)
        tl.store(ranking.ranked + places, values, mask=at < size)


@jit
def _count_before(
    values: tl.tensor, run: tl.tensor, size: tl.tensor, wins_ties: tl.tensor
) -> tl.tensor:
    """For each value, how many of the run's come before it. A binary search."""
    counts, unknown = tl.zeros_like(values).to(tl.int32), size
    while unknown > 0:
        half = (unknown + 1) // 2
        other = tl.load(run + counts + half - 1)
        counts += tl.where((other > values) | ((other == values) & wins_ties), half, 0)
        unknown -= half
    return counts


@jit
def merged_size(ranking: Ranking, tiles: tl.tensor, MOST: tl.constexpr) -> tl.tensor:
    at = tl.arange(0, MOST)
    return tl.sum(tl.load(ranking.run_sizes + at, mask=at < tiles, other=0), 0)
