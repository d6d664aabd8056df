"""Listing the tokens of a row whose scores lie in a band, in the order of their ids.

The row is taken as groups of neighbouring tokens, each with its best value: its *peak*. Only the
groups whose peak reaches the band can hold a token that does. If those are few, one program
`gather`s their tokens. Otherwise a program for each tile can `mark` them first.
"""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, gaps_of, only_kept, scalar
from samplerkit.backends.gpu.lines import append
from samplerkit.backends.gpu.records import INFINITY, MASKED_FROM, Row, jit
from samplerkit.backends.gpu.search import score_of

# A group is one line of the GPU's cache, and has one word of marks.
GROUP = tl.constexpr(32)
_SPARE_GROUPS = tl.constexpr(32)
# A tile's tally: the mass and the count of its tokens above the band.
_MASS, _COUNT, TALLY_WIDTH = map(tl.constexpr, range(3))


class Band(NamedTuple):
    """The scores from `floor` up to, but not including, `ceiling`."""

    centre: tl.tensor
    floor: tl.tensor
    ceiling: tl.tensor


class Survivors(NamedTuple):
    # [groups] each: the peaks; the groups that reach the band; and a bit for each token in it.
    peaks: tl.tensor
    groups: tl.tensor
    marks: tl.tensor
    # [tiles, TALLY_WIDTH]
    tallies: tl.tensor
    # [room] each: the list.
    logits: tl.tensor
    tokens: tl.tensor
    room: tl.tensor


class Listing(NamedTuple):
    # More than the room if the band does not fit. The list is then of no use.
    size: tl.tensor
    mass_above: tl.tensor
    count_above: tl.tensor


@jit
def head_floor(
    row: Row,
    peaks: tl.tensor,
    kept: Kept,
    wanted: tl.tensor,
    mass: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """A floor that `wanted` groups reach, and seldom many more; or that every live one does.

    Fewer will do if their peaks alone have this mass.
    """
    size = tl.cdiv(row.vocab_size, GROUP)
    folded = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        folded = tl.maximum(folded, tl.load(peaks + at, mask=at < size, other=-INFINITY))
    weights = tl.exp(gaps_of(kept, folded))
    reaching, most = (
        tl.sum((folded > -INFINITY).to(tl.int32), 0),
        wanted + tl.minimum(wanted, _SPARE_GROUPS),
    )
    low, high, depth = scalar(MASKED_FROM), kept.best, scalar(8)
    # Ties can make the aim impossible, and any floor will do.
    tries = 0
    while (reaching > most) & (tries < 16):
        probe = tl.maximum(high - depth, low * 0.5 + high * 0.5)
        count = tl.sum((folded >= probe).to(tl.int32), 0)
        has_mass = tl.sum(tl.where(folded >= probe, weights, 0), 0) >= mass
        enough = has_mass | (count >= wanted)
        low, high = tl.where(enough, probe, low), tl.where(enough, high, probe)
        reaching = tl.where(enough, count, reaching)
        most = tl.where(has_mass & (count < wanted), _SPARE_GROUPS, most)
        depth += depth
        tries += 1
    return low


@jit
def _may_reach(peaks: tl.tensor, kept: Kept, band: Band) -> tl.tensor:
    best_score = score_of(tl.minimum(peaks, band.centre), band.centre)
    return (best_score >= band.floor) & (peaks >= kept.low) & (peaks > -INFINITY)


@jit
def _sift(values: tl.tensor, kept: Kept, band: Band) -> tuple[tl.tensor, tl.tensor]:
    """Which of the kept values lie in the band, and which above it."""
    score = score_of(only_kept(kept, values), band.centre)
    reaches = (score >= band.floor) & (score > -INFINITY)
    return reaches & (score < band.ceiling), reaches & (score >= band.ceiling)


@jit
def gather(row: Row, survivors: Survivors, kept: Kept, band: Band, BLOCK: tl.constexpr) -> Listing:
    all_groups, groups = tl.cdiv(row.vocab_size, GROUP), 0
    # Other warps may still be reading an earlier list.
    tl.debug_barrier()
    for start in range(0, all_groups, BLOCK):
        at = start + tl.arange(0, BLOCK)
        peaks = tl.load(survivors.peaks + at, mask=at < all_groups, other=-INFINITY)
        reaches = _may_reach(peaks, kept, band)
        places, groups = append(groups, reaches)
        tl.store(survivors.groups + places, at, mask=reaches)
    tl.debug_barrier()
    size, done, mass_above, count_above = 0, 0, scalar(0), scalar(0)
    while (done < groups) & (size <= survivors.room):
        at = done + tl.arange(0, BLOCK // GROUP)
        group = tl.load(survivors.groups + at, mask=at < groups, other=all_groups)
        tokens = tl.reshape(group[:, None] * GROUP + tl.arange(0, GROUP)[None, :], [BLOCK])
        values = tl.load(row.logits + tokens, mask=tokens < row.vocab_size, other=-INFINITY)
        inside, above = _sift(values, kept, band)
        places, size = append(size, inside)
        tl.store(survivors.logits + places, values, mask=inside & (places < survivors.room))
        tl.store(survivors.tokens + places, tokens, mask=inside & (places < survivors.room))
        if band.ceiling < INFINITY:
            mass_above += tl.sum(tl.where(above, tl.exp(gaps_of(kept, values)), 0), 0)
            count_above += tl.sum(above.to(tl.float32), 0)
        done += BLOCK // GROUP
    tl.debug_barrier()
    return Listing(size, mass_above, count_above)


@jit
def own_groups(TILE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The groups of this program's tile, and their tokens as [groups, GROUP]."""
    groups = tl.program_id(0) * (TILE // GROUP) + tl.arange(0, TILE // GROUP)
    return groups, groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]


@jit
def mark_tile(row: Row, survivors: Survivors, kept: Kept, band: Band, TILE: tl.constexpr) -> None:
    groups, tokens = own_groups(TILE)
    reaches = _may_reach(tl.load(survivors.peaks + groups), kept, band)[:, None]
    values = tl.load(row.logits + tokens, mask=reaches & (tokens < row.vocab_size), other=-INFINITY)
    inside, above = _sift(values, kept, band)
    bits = tl.where(inside, 1 << tl.arange(0, GROUP)[None, :], 0)
    tl.store(survivors.marks + groups, tl.sum(bits, 1))
    if band.ceiling < INFINITY:
        tally = survivors.tallies + TALLY_WIDTH * tl.program_id(0)
        masses = tl.where(above, tl.exp(gaps_of(kept, values)), 0)
        tl.store(tally + _MASS, tl.sum(tl.sum(masses, 1), 0))
        tl.store(tally + _COUNT, tl.sum(tl.sum(above.to(tl.float32), 1), 0))


@jit
def list_marked(
    row: Row,
    survivors: Survivors,
    band: Band,
    tiles: tl.tensor,
    BLOCK: tl.constexpr,
) -> Listing:
    """As `gather`, once an earlier launch has run `mark_tile` on each tile."""
    all_groups, size = tl.cdiv(row.vocab_size, GROUP), 0
    for start in range(0, all_groups, BLOCK):
        groups = start + tl.arange(0, BLOCK)
        marks = tl.load(survivors.marks + groups, mask=groups < all_groups, other=0)
        counts = tl.zeros_like(marks)
        for bit in range(GROUP):
            counts += (marks >> bit) & 1
        places = size + tl.cumsum(counts, 0) - counts
        size += tl.sum(counts, 0)
        if size <= survivors.room:
            for bit in range(GROUP):
                is_marked = (marks >> bit) & 1
                tl.store(survivors.tokens + places, groups * GROUP + bit, mask=is_marked != 0)
                places += is_marked
    tl.debug_barrier()
    for start in range(0, tl.where(size <= survivors.room, size, 0), BLOCK):
        at = start + tl.arange(0, BLOCK)
        tokens = tl.load(survivors.tokens + at, mask=at < size, other=0)
        tl.store(survivors.logits + at, tl.load(row.logits + tokens, at < size), mask=at < size)
    tl.debug_barrier()
    tally = survivors.tallies + TALLY_WIDTH * tl.arange(0, BLOCK)
    is_tallied = tl.arange(0, BLOCK) < tl.where(band.ceiling < INFINITY, tiles, 0)
    mass_above = tl.sum(tl.load(tally + _MASS, is_tallied, 0), 0)
    return Listing(size, mass_above, tl.sum(tl.load(tally + _COUNT, is_tallied, 0), 0))
