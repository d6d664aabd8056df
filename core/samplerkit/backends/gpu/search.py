"""Finding where a cut ends without a sort: by bisection, with a pass over a line for each probe."""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, gaps_of, keep_from, keep_up_to, scalar
from samplerkit.backends.gpu.lines import Line, load_block
from samplerkit.backends.gpu.records import INFINITY, jit


class Goal(NamedTuple):
    """A cut keeps the best-scoring tokens until it has their mass and number, and the floor."""

    # What `score_of` ranks by.
    centre: tl.tensor
    # In weights, of which the best token has 1.
    mass: tl.tensor
    number: tl.tensor
    floor: tl.tensor


@jit
def score_of(values: tl.tensor, centre: tl.tensor) -> tl.tensor:
    """Nearness to the centre; or with an infinite centre, the value."""
    return tl.where(centre < INFINITY, -tl.abs(values - centre), values)


@jit
def top_score(kept: Kept, centre: tl.tensor) -> tl.tensor:
    """No kept token scores higher."""
    return tl.where(centre < INFINITY, 0.0, kept.best)


@jit
def crossing(line: Line, kept: Kept, goal: Goal, BLOCK: tl.constexpr) -> tl.tensor:
    """Going down the line's scores, the one at which the mass and the count are reached; or -inf.

    One of the two must be positive. Both bounds move to real scores, so the search ends exactly.
    """
    low, high, depth = scalar(-INFINITY), top_score(kept, goal.centre), scalar(4)
    while low < high:
        # Most cuts are near the top, so deepen by doubling until there is a lower bound.
        probe = tl.where(low > -INFINITY, low * 0.5 + high * 0.5, high - depth)
        probe = tl.where(probe > low, tl.minimum(probe, high), high)
        depth += depth
        enough, nearest = _try(line, kept, goal, probe, BLOCK)
        low, high = tl.where(enough, nearest, low), tl.where(enough, high, nearest)
    return low


@jit
def _try(
    line: Line, kept: Kept, goal: Goal, probe: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Whether the scores from `probe` up are enough. If so their least, else the next one below."""
    masses, counts = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.int32)
    above = tl.full([BLOCK], INFINITY, tl.float32)
    below = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, line.size, BLOCK):
        _, values = load_block(line, kept, start, BLOCK)
        score = score_of(values, goal.centre)
        reaches = (score >= probe) & (score > -INFINITY)
        masses += tl.where(reaches, tl.exp(gaps_of(kept, values)), 0)
        counts += reaches.to(tl.int32)
        above = tl.where(reaches, tl.minimum(score, above), above)
        below = tl.where(reaches, below, tl.maximum(score, below))
    # Each sum takes all of the program's warps, so only those that matter are taken.
    enough = tl.full([], True, tl.int1)
    if goal.mass > 0:
        enough = tl.sum(masses, 0) >= goal.mass
    if enough & ((goal.number > 1) | (goal.mass <= 0)):
        enough = tl.sum(counts, 0) >= goal.number
    nearest = tl.min(tl.where(enough, above, -below), 0)
    return enough, tl.where(enough, nearest, -nearest)


@jit
def keep_scores_from(
    line: Line, kept: Kept, centre: tl.tensor, floor: tl.tensor, BLOCK: tl.constexpr
) -> Kept:
    """For a finite centre. The line must have every token that stays."""
    least = tl.full([BLOCK], INFINITY, tl.float32)
    best = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, line.size, BLOCK):
        _, values = load_block(line, kept, start, BLOCK)
        stays = (score_of(values, centre) >= floor) & (values > -INFINITY)
        least = tl.where(stays, tl.minimum(values, least), least)
        best = tl.where(stays, tl.maximum(values, best), best)
    narrowed: Kept = keep_up_to(keep_from(kept, tl.min(least, 0)), tl.max(best, 0))
    return narrowed
