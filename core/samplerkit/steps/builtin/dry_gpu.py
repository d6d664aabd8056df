"""Two passes. The first saves the logits that may be penalised, and the second lowers each to the
saved one less its penalty. The longest match gives the lowest, so the programs need no order.
"""

import triton.language as tl

from samplerkit.backends.gpu.breakers import SCRATCH_SIZE, length_after_breakers
from samplerkit.backends.gpu.history import History, history_of, match_lengths, read, share_of
from samplerkit.backends.gpu.passes import MOST_HISTORY_PROGRAMS, Kernels, Pass, Split
from samplerkit.backends.gpu.records import (
    INFINITY,
    MASKED_FROM,
    PROMPT_LENGTH,
    TABLE,
    Row,
    in_token_set,
    jit,
    load_float,
    parameter,
    table_at,
)
from samplerkit.steps.builtin.dry import COPY_DEPTH, MAX_EXPONENT, MAX_PENALTY, STEP
from samplerkit.text import breakers

_MULTIPLIER = parameter(STEP, "dry_multiplier")
_BASE = parameter(STEP, "dry_base")
_ALLOWED = parameter(STEP, "dry_allowed_length")
_DRY_RANGE = parameter(STEP, "dry_range")
_SPARES_COPIES = parameter(STEP, "dry_spares_copies")
_MAX_EXPONENT = tl.constexpr(MAX_EXPONENT)
_MAX_PENALTY = tl.constexpr(MAX_PENALTY)
_COPY_DEPTH = tl.constexpr(COPY_DEPTH)
_SPARED = tl.constexpr(breakers.SPARED)
_MOST_PROGRAMS = tl.constexpr(MOST_HISTORY_PROGRAMS)

# A program's findings in the first pass: whether it saved a logit; then for the reply and for the
# prompt, its longest match and the number of those that reach COPY_DEPTH.
_HAS_SAVED, _REPEAT, _DEEP_REPEATS, _COPY, _DEEP_COPIES, _WIDTH = map(tl.constexpr, range(6))
# After the breakers' scratch: the longest match that counts, the findings, and the saved logits.
_LONGEST, _FINDINGS = tl.constexpr(SCRATCH_SIZE), tl.constexpr(SCRATCH_SIZE + 1)
_SAVED = tl.constexpr(_FINDINGS.value + _WIDTH.value * MOST_HISTORY_PROGRAMS)


@jit
def _saved_at(row: Row, history: History, at: tl.tensor, token: tl.tensor) -> tl.tensor:
    """By token if there is room for that, and else by position."""
    room = row.scratch_size - _SAVED
    place = tl.where(room >= row.vocab_size, token, tl.minimum(at - history.first, room - 1))
    return (row.scratch + _SAVED + place).to(tl.pointer_type(tl.float32))


@jit
def save_logits(row: Row, BLOCK: tl.constexpr) -> None:
    history = history_of(row, tl.load(row.block + _DRY_RANGE), 0)
    spares_copies = tl.load(row.block + _SPARES_COPIES) != 0
    depth = tl.where(spares_copies, _COPY_DEPTH, 1)
    shortest = tl.minimum(tl.load(row.block + _ALLOWED), depth)
    has_saved, repeat, deep_repeats, copy, deep_copies = 0, 0, 0, 0, 0
    first, end, stride = share_of(history, BLOCK)
    for start in range(first, end, stride):
        at = start + tl.arange(0, BLOCK)
        lengths = match_lengths(history, at, depth)
        longest = tl.max(lengths, 0)
        if longest >= shortest:
            token = read(history, at, lengths >= shortest)
            logit = tl.load(row.logits + token, mask=token >= 0)
            tl.store(_saved_at(row, history, at, token), logit, mask=token >= 0)
            has_saved = 1
        if spares_copies & (longest > 0):
            reply_start = tl.load(row.record + PROMPT_LENGTH)
            repeats = tl.where(at >= reply_start, lengths, 0)
            # A copy is something that the reply wrote, so it is no longer than the reply.
            copies = tl.where(at < reply_start, tl.minimum(lengths, row.length - reply_start), 0)
            repeat, deep_repeats = _add_matches(repeat, deep_repeats, repeats)
            copy, deep_copies = _add_matches(copy, deep_copies, copies)
    findings = row.scratch + _FINDINGS + _WIDTH * tl.program_id(0)
    tl.store(findings + _HAS_SAVED, has_saved)
    if spares_copies:
        tl.store(findings + _REPEAT, repeat)
        tl.store(findings + _DEEP_REPEATS, deep_repeats)
        tl.store(findings + _COPY, copy)
        tl.store(findings + _DEEP_COPIES, deep_copies)
    if tl.program_id(0) == 0:
        table = table_at(row, row.block + TABLE)
        clear = length_after_breakers(history, _length_at_cap(row.block), table, row.scratch)
        tl.store(row.scratch + _LONGEST, clear)


@jit
def _add_matches(
    longest: tl.tensor, deep: tl.tensor, lengths: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    longest = tl.maximum(longest, tl.max(lengths, 0))
    if longest == _COPY_DEPTH:
        deep += tl.sum((lengths == _COPY_DEPTH).to(tl.int32), 0)
    return longest, deep


@jit
def _length_at_cap(block: tl.tensor) -> tl.tensor:
    """Once the penalty is at its cap, a longer match changes nothing."""
    growth = tl.log2(load_float(block + _BASE))
    to_cap = -tl.log2(load_float(block + _MULTIPLIER) / _MAX_PENALTY)
    to_cap = tl.minimum(tl.maximum(to_cap / tl.maximum(growth, 1e-9) + 1, 0), _MAX_EXPONENT)
    return tl.load(block + _ALLOWED) + tl.where(growth > 0, to_cap, 0).to(tl.int32)


@jit
def _extent(row: Row, LONGEST: tl.constexpr, DEEP: tl.constexpr) -> tl.tensor:
    """Over all programs' findings: the longest match, and one more for each further deep one."""
    programs = tl.arange(0, _MOST_PROGRAMS)
    findings, ran = row.scratch + _FINDINGS + _WIDTH * programs, programs < tl.num_programs(0)
    further = tl.maximum(tl.sum(tl.load(findings + DEEP, ran, 0), 0) - 1, 0)
    return tl.max(tl.load(findings + LONGEST, ran, 0), 0) + further


@jit
def lower_logits(row: Row, BLOCK: tl.constexpr) -> None:
    longest, allowed = tl.load(row.scratch + _LONGEST), tl.load(row.block + _ALLOWED)
    has_saved = tl.load(row.scratch + _FINDINGS + _WIDTH * tl.program_id(0) + _HAS_SAVED) != 0
    if has_saved & (tl.load(row.block + _SPARES_COPIES) != 0):
        own_repeat = _extent(row, _REPEAT, _DEEP_REPEATS) - _extent(row, _COPY, _DEEP_COPIES)
        longest = tl.minimum(longest, own_repeat)
    if has_saved & (longest >= allowed):
        history = history_of(row, tl.load(row.block + _DRY_RANGE), 0)
        first, end, stride = share_of(history, BLOCK)
        for start in range(first, end, stride):
            at = start + tl.arange(0, BLOCK)
            lengths = match_lengths(history, at, longest)
            if tl.max(lengths, 0) >= allowed:
                _lower(row, history, at, lengths - allowed, BLOCK)


@jit
def _lower(
    row: Row, history: History, at: tl.tensor, exponents: tl.tensor, BLOCK: tl.constexpr
) -> None:
    table = table_at(row, row.block + TABLE)
    token = read(history, at, exponents >= 0)
    hit = (token >= 0) & ~in_token_set(table + tl.load(table + _SPARED), token, token >= 0)
    # In a loop, a block's matches would all queue for one logit. Its longest is enough.
    rank = tl.where(hit, exponents * BLOCK + tl.arange(0, BLOCK), -1)
    is_longest = rank == tl.max(rank, 0)
    hit &= is_longest | (token != tl.max(tl.where(is_longest, token, -1), 0))
    saved = tl.load(_saved_at(row, history, at, token), mask=hit, other=-INFINITY)
    growth = tl.exp2(tl.log2(load_float(row.block + _BASE)) * exponents)
    penalty = tl.minimum(load_float(row.block + _MULTIPLIER) * growth, _MAX_PENALTY)
    tl.atomic_min(row.logits + token, saved - penalty, saved > MASKED_FROM, sem="relaxed")


KERNELS = Kernels(
    (Pass(save_logits, Split.BY_HISTORY), Pass(lower_logits, Split.BY_HISTORY, registers=48)),
    lambda vocab_size, longest: _SAVED.value + min(vocab_size, longest),
)
