"""How Triton kernels read a row's record and tables. `backends/layout.py` has their format."""

from collections.abc import Callable
from typing import Any, NamedTuple

import triton
import triton.language as tl

from samplerkit.backends import layout, masking, randomness, rounding

MIN_KEEP, IGNORE_PROMPT, PROMPT_LENGTH, _KEY_LOW, _KEY_HIGH = (
    tl.constexpr(layout.COMMON.index(name))
    for name in ("min_keep", "ignore_prompt", "prompt_length", "key_low", "key_high")
)
SEQUENCE = tl.constexpr(layout.SEQUENCE)
STAGE = tl.constexpr(layout.STAGE)
BRANCH = tl.constexpr(layout.BRANCH)
TABLE = tl.constexpr(layout.TABLE)
PARAMETERS = tl.constexpr(layout.PARAMETERS)

INFINITY = tl.constexpr(float("inf"))
MASKED_FROM = tl.constexpr(masking.MASKED_FROM)
SLACK = tl.constexpr(rounding.SLACK)
_MULTIPLIER_0, _MULTIPLIER_1 = map(tl.constexpr, randomness.MULTIPLIERS)

Decorator = Callable[[Callable[..., Any]], Any]
jit: Decorator = triton.jit


class Row(NamedTuple):
    """What a pass knows of its row. The pointers are to this row's part, unless noted."""

    logits: tl.tensor
    vocab_size: tl.tensor
    record: tl.tensor
    # The stage that is running; the row's first step in it, as a place in SEQUENCE; and its block.
    stage: tl.tensor
    turn: tl.tensor
    block: tl.tensor
    # The history's length, how many drafts it ends with, and a pointer to the token that was fed.
    length: tl.tensor
    drafts: tl.tensor
    fed: tl.tensor
    # Which of its request's records it uses. The pass before the steps writes that.
    part: tl.tensor
    # `place` has the row's offsets into these three.
    place: tl.tensor
    tokens: tl.tensor
    cache: tl.tensor
    memory: tl.tensor
    # The batch's tables: those on the device, their size, and those that did not fit there.
    resident_tables: tl.tensor
    resident_size: tl.tensor
    spilled_tables: tl.tensor
    # So many int32 words, which last from a step's first pass to its last.
    scratch: tl.tensor
    scratch_size: tl.tensor
    # The pass's own, for a body that is launched more than once.
    argument: tl.tensor


def parameter(step: Any, name: str) -> tl.constexpr:
    """A setting's place in its step's block."""
    return tl.constexpr(layout.PARAMETERS + [*step.parameters].index(name))


@jit
def load_float(pointer: tl.tensor) -> tl.tensor:
    return tl.load(pointer).to(tl.float32, bitcast=True)


@jit
def table_at(row: Row, word: tl.tensor) -> tl.tensor:
    """The table whose start is in this word of the record, such as `row.block + TABLE`."""
    start = tl.load(word)
    spilled = row.spilled_tables + (start - row.resident_size)
    return tl.where(start < row.resident_size, row.resident_tables + start, spilled)


@jit
def in_token_set(words: tl.tensor, tokens: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return has_bit(words + 1, tl.load(words), tokens, mask)


@jit
def has_bit(bits: tl.tensor, size: tl.tensor, tokens: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """`in_token_set`, for a caller that has already read the set's size in words."""
    word = tl.load(bits + (tokens >> 5), mask=mask & ((tokens >> 5) < size), other=0)
    return ((word >> (tokens & 31)) & 1) != 0


@jit
def _mix(word: tl.tensor) -> tl.tensor:
    word = (word ^ (word >> 16)) * _MULTIPLIER_0
    word = (word ^ (word >> 13)) * _MULTIPLIER_1
    return word ^ (word >> 16)


@jit
def uniform(record: tl.tensor, position: tl.tensor) -> tl.tensor:
    low, high = tl.load(record + _KEY_LOW).to(tl.uint32), tl.load(record + _KEY_HIGH).to(tl.uint32)
    return (_mix(_mix(position.to(tl.uint32) ^ low) ^ high) >> 8).to(tl.float32) * (1 / 16777216)
