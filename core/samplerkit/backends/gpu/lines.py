"""The values that one program works on: a list of a row's best tokens, or the row itself."""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, only_kept, scalar
from samplerkit.backends.gpu.records import INFINITY, MASKED_FROM, Row, jit


class Line(NamedTuple):
    # These three never change: Triton cannot compile for AMD a loop that swaps a pointer's base.
    row_logits: tl.tensor
    listed_logits: tl.tensor
    listed_tokens: tl.tensor
    is_list: tl.tensor
    size: tl.tensor
    # The line has every kept token from this value up.
    floor: tl.tensor


@jit
def line_over(
    logits: tl.tensor, size: tl.tensor, listed_logits: tl.tensor, listed_tokens: tl.tensor
) -> Line:
    """So many logits themselves, with room for a list of some of them."""
    is_list = tl.full([], False, tl.int1)
    return Line(logits, listed_logits, listed_tokens, is_list, size, scalar(-INFINITY))


@jit
def as_row(line: Line, row: Row) -> Line:
    whole: Line = line_over(line.row_logits, row.vocab_size, line.listed_logits, line.listed_tokens)
    return whole


@jit
def as_list(line: Line, size: tl.tensor, floor: tl.tensor) -> Line:
    is_list = tl.full([], True, tl.int1)
    return Line(line.row_logits, line.listed_logits, line.listed_tokens, is_list, size, floor)


@jit
def reaches_down_to(line: Line, value: tl.tensor) -> tl.tensor:
    return line.floor <= tl.maximum(value, MASKED_FROM)


@jit
def load_block(
    line: Line, kept: Kept, start: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Places and values, with -inf for those that are not kept."""
    at = start + tl.arange(0, BLOCK)
    logits = tl.where(line.is_list, line.listed_logits, line.row_logits)
    return at, only_kept(kept, tl.load(logits + at, mask=at < line.size, other=-INFINITY))


@jit
def tokens_at(line: Line, at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    listed = tl.load(line.listed_tokens + at, mask=mask & line.is_list, other=0)
    return tl.where(line.is_list, listed, at)


@jit
def append(size: tl.tensor, chosen: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The places of the chosen lanes at the end of a list, and its new size."""
    ones = chosen.to(tl.int32)
    return size + tl.cumsum(ones, 0) - 1, size + tl.sum(ones, 0)
