"""Reading a row's history in Triton.

An engine's buffer may lie across PCIe, lacks the drafts, and has 0 for an embedding. So what is
read goes into a cache on the device, as the token + 2, with 0 for unknown. Whichever of the two a
program finds there is right, so programs need no order among themselves.
"""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends import layout
from samplerkit.backends.gpu.records import (
    IGNORE_PROMPT,
    PROMPT_LENGTH,
    Row,
    has_bit,
    jit,
    table_at,
)

_START, _COPY, _CAPACITY = map(tl.constexpr, (layout.START, layout.COPY, layout.CAPACITY))
_EMBEDDED = tl.constexpr(layout.EMBEDDED)
# Asking whether any lane still matches takes the whole block, so the depth between two such
# checks doubles, up to this.
_MOST_DEPTH_PER_CHECK = tl.constexpr(16)


class History(NamedTuple):
    """A step reads the positions from `first` up to `length`."""

    first: tl.tensor
    length: tl.tensor
    committed: tl.tensor
    tokens: tl.tensor
    copy: tl.tensor
    capacity: tl.tensor
    fed: tl.tensor
    # The set of positions that came as embeddings.
    embedded_bits: tl.tensor
    embedded_size: tl.tensor
    vocab_size: tl.tensor


@jit
def history_of(row: Row, reach: tl.tensor, skips_prompt: tl.tensor) -> History:
    """The last `reach` tokens or, at 0, all. `ignore_prompt` skips the prompt too."""
    skips = (tl.load(row.record + IGNORE_PROMPT) | skips_prompt) != 0
    first = tl.where(skips, tl.minimum(tl.load(row.record + PROMPT_LENGTH), row.length), 0)
    first = tl.where(reach > 0, tl.maximum(first, row.length - reach), first)
    history: History = history_from(row, first)
    return history


@jit
def history_from(row: Row, first: tl.tensor) -> History:
    embedded = table_at(row, row.record + _EMBEDDED)
    return History(
        first,
        row.length,
        row.length - row.drafts,
        row.tokens + tl.load(row.place + _START),
        row.cache + tl.load(row.place + _COPY),
        tl.load(row.place + _CAPACITY).to(tl.int32),
        row.fed,
        embedded + 1,
        tl.load(embedded),
        row.vocab_size,
    )


@jit
def read(history: History, at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The tokens at these positions: -1 where masked, outside the history, or not a token."""
    mask = (at >= history.first) & (at < history.length) & mask
    has_room = at < history.capacity
    copied = tl.load(history.copy + at, mask=mask & has_room, other=0)
    missing = mask & (copied == 0) & (at < history.committed)
    drafted = mask & (at >= history.committed)
    token = tl.load(history.tokens + at, mask=missing, other=-1)
    draft = tl.load(history.fed + (at + 1 - history.length), mask=drafted, other=-1)
    token = tl.where(drafted, draft, token)
    is_token = (token >= 0) & (token < history.vocab_size)
    is_token &= ~has_bit(history.embedded_bits, history.embedded_size, at, missing)
    token = tl.where(is_token, token, -1).to(tl.int32)
    tl.store(history.copy + at, token + 2, mask=missing & has_room)
    return tl.where(copied > 0, copied - 2, token)


@jit
def share_of(history: History, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The start, end and stride of the blocks that this program takes."""
    return history.first + tl.program_id(0) * BLOCK, history.length, tl.num_programs(0) * BLOCK


@jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32), 0) > 0


@jit
def match_lengths(history: History, at: tl.tensor, longest: tl.tensor) -> tl.tensor:
    """For each position, how many tokens before it equal the history's last, up to `longest`."""
    matching = at < history.length
    lengths = tl.zeros_like(at)
    depth = 0
    going = longest > 0
    while going:
        until = tl.minimum(depth + tl.minimum(tl.maximum(depth, 2), _MOST_DEPTH_PER_CHECK), longest)
        for back in range(depth + 1, until + 1):
            earlier = read(history, at - back, matching)
            matching = (earlier >= 0) & (earlier == read(history, history.length - back, True))
            lengths += matching.to(tl.int32)
        depth = until
        going = (depth < longest) & any_of(matching)
    return lengths
