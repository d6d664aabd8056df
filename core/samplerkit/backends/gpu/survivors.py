"""Collecting a row's best tokens without reading it again.

The row is taken as groups of neighbouring tokens, each with its best value: its *peak*. Only the
groups whose peak reaches a floor can hold a token that does.
"""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.records import INFINITY, MASKED_FROM, Row, jit

_SPARE_GROUPS = tl.constexpr(32)


class Survivors(NamedTuple):
    """Where the peaks are, and room for the groups that reach a floor and for so many tokens."""

    peaks: tl.tensor
    groups: tl.tensor
    logits: tl.tensor
    tokens: tl.tensor
    room: tl.tensor


@jit
def floor_for(
    row: Row, peaks: tl.tensor, wanted: tl.tensor, GROUP: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """A floor that `wanted` groups reach, and seldom many more; or that every live one does."""
    size = tl.cdiv(row.vocab_size, GROUP)
    folded = tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        folded = tl.maximum(folded, tl.load(peaks + at, mask=at < size, other=-INFINITY))
    live = folded > -INFINITY
    reaching = tl.sum(live.to(tl.int32), 0)
    low = tl.full([], MASKED_FROM, tl.float32)
    high = tl.max(folded, 0)
    depth = tl.full([], 8, tl.float32)
    # Ties can make the aim impossible, and any floor will do.
    tries = 0
    while (reaching > wanted + tl.minimum(wanted, _SPARE_GROUPS)) & (tries < 16):
        probe = tl.maximum(high - depth, low * 0.5 + high * 0.5)
        count = tl.sum((folded >= probe).to(tl.int32), 0)
        low, high = tl.where(count >= wanted, probe, low), tl.where(count >= wanted, high, probe)
        reaching = tl.where(count >= wanted, count, reaching)
        depth += depth
        tries += 1
    return low


@jit
def append(size: tl.tensor, chosen: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The places of the chosen lanes at the end of a list, and its new size."""
    ones = chosen.to(tl.int32)
    return size + tl.cumsum(ones, 0) - 1, size + tl.sum(ones, 0)


@jit
def gather(
    row: Row, survivors: Survivors, floor: tl.tensor, GROUP: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """List the groups and the tokens that reach `floor`, and return both numbers.

    It gives up once the tokens do not fit.
    """
    all_groups = tl.cdiv(row.vocab_size, GROUP)
    groups = 0
    tl.debug_barrier()
    for start in range(0, all_groups, BLOCK):
        at = start + tl.arange(0, BLOCK)
        reaches = tl.load(survivors.peaks + at, mask=at < all_groups, other=-INFINITY) >= floor
        places, groups = append(groups, reaches)
        tl.store(survivors.groups + places, at, mask=reaches)
    tl.debug_barrier()
    size = 0
    done = 0
    while (done < groups) & (size <= survivors.room):
        tokens = _tokens_of(row, survivors, done, groups, GROUP, BLOCK)
        values = tl.load(row.logits + tokens, mask=tokens < row.vocab_size, other=-INFINITY)
        reaches = (values >= floor) & (values > MASKED_FROM)
        places, size = append(size, reaches)
        tl.store(survivors.logits + places, values, mask=reaches & (places < survivors.room))
        tl.store(survivors.tokens + places, tokens, mask=reaches & (places < survivors.room))
        done += BLOCK // GROUP
    tl.debug_barrier()
    return groups, size


@jit
def put_back(
    row: Row,
    survivors: Survivors,
    masked_groups: tl.tensor,
    size: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Mask so many of the listed groups, and write the listed tokens over that."""
    for done in range(0, masked_groups, BLOCK // GROUP):
        tokens = _tokens_of(row, survivors, done, masked_groups, GROUP, BLOCK)
        tl.store(row.logits + tokens, -INFINITY, mask=tokens < row.vocab_size)
    tl.debug_barrier()
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tokens = tl.load(survivors.tokens + at, mask=at < size, other=0)
        tl.store(row.logits + tokens, tl.load(survivors.logits + at, at < size), mask=at < size)


@jit
def _tokens_of(
    row: Row,
    survivors: Survivors,
    first: tl.tensor,
    groups: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The tokens of a block of listed groups. Past the list's end they are past the vocabulary."""
    at = first + tl.arange(0, BLOCK // GROUP)
    group = tl.load(survivors.groups + at, mask=at < groups, other=tl.cdiv(row.vocab_size, GROUP))
    return tl.reshape(group[:, None] * GROUP + tl.arange(0, GROUP)[None, :], [BLOCK])
