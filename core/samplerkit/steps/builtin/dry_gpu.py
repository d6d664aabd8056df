"""Two passes. The first saves the logits that may be penalised, and the second lowers each to the
saved one less its penalty. The longest match gives the lowest, so the programs need no order.
"""

import triton.language as tl

from samplerkit.backends.gpu.breakers import SCRATCH_SIZE, length_after_breakers
from samplerkit.backends.gpu.history import History, history_of, match_lengths, read, share_of
from samplerkit.backends.gpu.passes import Kernels, Pass, Split
from samplerkit.backends.gpu.records import (
    INFINITY,
    MASKED_FROM,
    TABLE,
    Row,
    in_token_set,
    jit,
    load_float,
    parameter,
    table_at,
)
from samplerkit.steps.builtin.dry import MAX_EXPONENT, MAX_PENALTY, STEP
from samplerkit.text import breakers

_MULTIPLIER = parameter(STEP, "dry_multiplier")
_BASE = parameter(STEP, "dry_base")
_ALLOWED = parameter(STEP, "dry_allowed_length")
_DRY_RANGE = parameter(STEP, "dry_range")
_MAX_EXPONENT = tl.constexpr(MAX_EXPONENT)
_MAX_PENALTY = tl.constexpr(MAX_PENALTY)
_SPARED = tl.constexpr(breakers.SPARED)

# After the breakers' scratch: the longest match that counts, and the saved logits.
_LONGEST, _SAVED = tl.constexpr(SCRATCH_SIZE), tl.constexpr(SCRATCH_SIZE + 1)


@jit
def _saved_at(row: Row, history: History, at: tl.tensor, token: tl.tensor) -> tl.tensor:
    """By token if there is room for that, and else by position."""
    room = row.scratch_size - _SAVED
    place = tl.where(room >= row.vocab_size, token, tl.minimum(at - history.first, room - 1))
    return (row.scratch + _SAVED + place).to(tl.pointer_type(tl.float32))


@jit
def save_logits(row: Row, BLOCK: tl.constexpr) -> None:
    history = history_of(row, tl.load(row.block + _DRY_RANGE), 0)
    first, end, stride = share_of(history, BLOCK)
    for start in range(first, end, stride):
        at = start + tl.arange(0, BLOCK)
        token = read(history, at, match_lengths(history, at, 1) > 0)
        logit = tl.load(row.logits + token, mask=token >= 0)
        tl.store(_saved_at(row, history, at, token), logit, mask=token >= 0)
    if tl.program_id(0) == 0:
        # Once the penalty is at its cap, a longer match changes nothing.
        growth = tl.log2(load_float(row.block + _BASE))
        to_cap = -tl.log2(load_float(row.block + _MULTIPLIER) / _MAX_PENALTY)
        to_cap = tl.minimum(tl.maximum(to_cap / tl.maximum(growth, 1e-9) + 1, 0), _MAX_EXPONENT)
        longest = tl.load(row.block + _ALLOWED) + tl.where(growth > 0, to_cap, 0).to(tl.int32)
        table = table_at(row, row.block + TABLE)
        tl.store(
            row.scratch + _LONGEST, length_after_breakers(history, longest, table, row.scratch)
        )


@jit
def lower_logits(row: Row, BLOCK: tl.constexpr) -> None:
    longest, allowed = tl.load(row.scratch + _LONGEST), tl.load(row.block + _ALLOWED)
    if longest >= allowed:
        history = history_of(row, tl.load(row.block + _DRY_RANGE), 0)
        table = table_at(row, row.block + TABLE)
        multiplier = load_float(row.block + _MULTIPLIER)
        growth = tl.log2(load_float(row.block + _BASE))
        first, end, stride = share_of(history, BLOCK)
        for start in range(first, end, stride):
            at = start + tl.arange(0, BLOCK)
            lengths = match_lengths(history, at, longest)
            token = read(history, at, lengths >= allowed)
            hit = (token >= 0) & ~in_token_set(table + tl.load(table + _SPARED), token, token >= 0)
            # In a loop, a block's matches would all queue for one logit. Its longest is enough.
            rank = tl.where(hit, lengths * BLOCK + tl.arange(0, BLOCK), -1)
            is_longest = rank == tl.max(rank, 0)
            hit &= is_longest | (token != tl.max(tl.where(is_longest, token, -1), 0))
            saved = tl.load(_saved_at(row, history, at, token), mask=hit, other=-INFINITY)
            penalty = tl.minimum(multiplier * tl.exp2(growth * (lengths - allowed)), _MAX_PENALTY)
            tl.atomic_min(row.logits + token, saved - penalty, saved > MASKED_FROM, sem="relaxed")


KERNELS = Kernels(
    (Pass(save_logits, Split.BY_HISTORY), Pass(lower_logits, Split.BY_HISTORY)),
    lambda vocab_size, longest: _SAVED.value + min(vocab_size, longest),
)
