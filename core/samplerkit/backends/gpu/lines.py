"""The values that one program works on: a list of a row's best tokens, or the row itself."""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, only_kept, scalar
from samplerkit.backends.gpu.records import INFINITY, MASKED_FROM, Row, jit


class Line(NamedTuple):
    logits: tl.tensor
    size: tl.tensor
    # A list has its tokens beside its values. Otherwise a value's place is its token.
    is_list: tl.tensor
    tokens: tl.tensor
    # The line has every kept token from this value up.
    floor: tl.tensor


@jit
def whole_row(row: Row) -> Line:
    size = tl.full([], 0, tl.int32) + row.vocab_size
    return Line(row.logits, size, tl.full([], False, tl.int1), row.scratch, scalar(-INFINITY))


@jit
def reaches_down_to(line: Line, value: tl.tensor) -> tl.tensor:
    return line.floor <= tl.maximum(value, MASKED_FROM)


@jit
def load_block(
    line: Line, kept: Kept, start: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Places and values, with -inf for those that are not kept."""
    at = start + tl.arange(0, BLOCK)
    return at, only_kept(kept, tl.load(line.logits + at, mask=at < line.size, other=-INFINITY))


@jit
def tokens_at(line: Line, at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.where(line.is_list, tl.load(line.tokens + at, mask=mask & line.is_list, other=0), at)


@jit
def append(size: tl.tensor, chosen: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The places of the chosen lanes at the end of a list, and its new size."""
    ones = chosen.to(tl.int32)
    return size + tl.cumsum(ones, 0) - 1, size + tl.sum(ones, 0)
