"""For a step that bans tokens: it sets their bits, and a second pass masks them."""

from typing import Any

import triton.language as tl

from samplerkit.backends.gpu.history import any_of
from samplerkit.backends.gpu.passes import Kernels, Pass, Split
from samplerkit.backends.gpu.records import INFINITY, MASKED_FROM, Row, jit


def banning(find: Any, split: Split = Split.BY_HISTORY) -> Kernels:
    """`find` is a pass that calls `ban`. A row in which no live token would stay is left alone."""
    passes = (Pass(find, split), Pass(mask_banned, Split.BY_TILE))
    return Kernels(passes, lambda vocab_size, _: -(-vocab_size // 32), needs_zeros=True)


@jit
def ban(row: Row, tokens: tl.tensor, mask: tl.tensor) -> None:
    """The tokens must be within the vocabulary."""
    # In a loop, thousands of lanes would queue for one word.
    is_new = mask & ~_is_banned(row, tokens, mask)
    tl.atomic_or(row.scratch + (tokens >> 5), 1 << (tokens & 31), mask=is_new, sem="relaxed")


@jit
def _is_banned(row: Row, tokens: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return (tl.load(row.scratch + (tokens >> 5), mask=mask, other=0) >> (tokens & 31)) & 1 != 0


@jit
def mask_banned(row: Row, BLOCK: tl.constexpr) -> None:
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    banned = _is_banned(row, own, own < row.vocab_size)
    # Usually the first block has a live token that stays. Other programs change no such token.
    searching = any_of(banned)
    start = 0
    while searching & (start < row.vocab_size):
        other = start + tl.arange(0, BLOCK // 4)
        live = tl.load(row.logits + other, mask=other < row.vocab_size, other=-INFINITY)
        live = live > MASKED_FROM
        searching = ~any_of(live & ~_is_banned(row, other, other < row.vocab_size))
        start += BLOCK // 4
    if ~searching:
        tl.store(row.logits + own, -INFINITY, mask=banned)
