"""Three passes, with a word of scratch for each token: clear it, count, and take the count."""

import triton.language as tl

from samplerkit.backends.gpu.history import history_of, read, share_of
from samplerkit.backends.gpu.passes import Kernels, Pass, Split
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
from samplerkit.steps.builtin.penalties import LARGEST_LOGIT, LEAST_LOGIT, STEP

_REPETITION = parameter(STEP, "repetition_penalty")
_FREQUENCY = parameter(STEP, "frequency_penalty")
_PRESENCE = parameter(STEP, "presence_penalty")
_PENALTY_RANGE = parameter(STEP, "penalty_range")
_LEAST_LOGIT, _LARGEST_LOGIT = tl.constexpr(LEAST_LOGIT), tl.constexpr(LARGEST_LOGIT)


@jit
def clear_counts(row: Row, BLOCK: tl.constexpr) -> None:
    """A count is kept as one more, since 0 says that it has been taken."""
    history = history_of(row, tl.load(row.block + _PENALTY_RANGE), 0)
    first, end, stride = share_of(history, BLOCK)
    for start in range(first, end, stride):
        at = start + tl.arange(0, BLOCK)
        token = read(history, at, at < end)
        tl.store(row.scratch + token, 1, mask=token >= 0)


@jit
def count_generated(row: Row, BLOCK: tl.constexpr) -> None:
    history = history_of(row, tl.load(row.block + _PENALTY_RANGE), 0)
    first, end, stride = share_of(history, BLOCK)
    for start in range(first, end, stride):
        at = start + tl.arange(0, BLOCK)
        token = read(history, at, at >= tl.load(row.record + PROMPT_LENGTH))
        tl.atomic_add(row.scratch + token, 1, mask=token >= 0, sem="relaxed")


@jit
def penalise(row: Row, BLOCK: tl.constexpr) -> None:
    history = history_of(row, tl.load(row.block + _PENALTY_RANGE), 0)
    repetition, markers = load_float(row.block + _REPETITION), table_at(row, row.block + TABLE)
    frequency, presence = load_float(row.block + _FREQUENCY), load_float(row.block + _PRESENCE)
    first, end, stride = share_of(history, BLOCK)
    for start in range(first, end, stride):
        at = start + tl.arange(0, BLOCK)
        token = read(history, at, at < end)
        # The exchange lets one lane win each token.
        count = tl.atomic_xchg(row.scratch + token, 0, mask=token >= 0, sem="relaxed") - 1
        wins = (token >= 0) & (count >= 0)
        wins &= ~in_token_set(markers, token, wins)
        amount = _within_bounds(count * frequency + tl.where(count > 0, presence, 0))
        old = tl.load(row.logits + token, mask=wins, other=-INFINITY)
        new = _within_bounds(tl.where(old > 0, old / repetition, old * repetition) - amount)
        new = tl.maximum(new, _LEAST_LOGIT)
        tl.store(row.logits + token, new, mask=(old > MASKED_FROM) & (old < INFINITY))


@jit
def _within_bounds(values: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values, -_LARGEST_LOGIT), _LARGEST_LOGIT)


KERNELS = Kernels(
    tuple(Pass(body, Split.BY_HISTORY) for body in (clear_counts, count_generated, penalise)),
    lambda vocab_size, _: vocab_size,
)
