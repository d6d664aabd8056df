"""Reading a table of `text/breakers.py` in Triton.

Breakers of several tokens are compared by their 64-bit hashes, so that each takes the same time
however long it is and however nearly it matches.
"""

import triton.language as tl

from samplerkit.backends.gpu.history import History, read
from samplerkit.backends.gpu.records import in_token_set, jit
from samplerkit.text import breakers

_SEQUENCES, _HEADS, _TOKENS, _SEQUENCE_WIDTH, _HASH_BASE = (
    tl.constexpr(getattr(breakers, name))
    for name in ("SEQUENCES", "HEADS", "TOKENS", "SEQUENCE_WIDTH", "HASH_BASE")
)
# How far back a sequence can start: a match has up to 512 tokens, and a breaker 1,024 bytes.
_REACH_BITS = tl.constexpr(11)
_REACH = tl.constexpr(1 << _REACH_BITS.value)
# For each distance from the history's end: a 64-bit sum, and a rank.
SCRATCH_SIZE = 3 * _REACH.value
_BLOCK, _SEQUENCES_AT_ONCE, _ENDS_AT_ONCE = map(tl.constexpr, (512, 64, 32))


@jit
def length_after_breakers(
    history: History, longest: tl.tensor, table: tl.tensor, scratch: tl.tensor
) -> tl.tensor:
    """How many tokens, up to `longest`, follow the latest breaker."""
    back = tl.arange(0, _BLOCK)
    token = read(history, history.length - 1 - back, back < longest)
    breaks = (token < 0) | in_token_set(table + _TOKENS, token, token >= 0)
    clear = tl.min(tl.where(breaks, back, longest), 0)
    if (tl.load(table + _SEQUENCES) > 0) & (clear > 0):
        clear = _length_after_sequences(history, clear, table, scratch)
    return clear


@jit
def _length_after_sequences(
    history: History, longest: tl.tensor, table: tl.tensor, scratch: tl.tensor
) -> tl.tensor:
    count = tl.load(table + _SEQUENCES)
    entries = table + _TOKENS + 1 + tl.load(table + _TOKENS)
    sums, ranks = scratch.to(tl.pointer_type(tl.uint64)), scratch + 2 * _REACH
    widest = 0
    for start in range(0, count, _BLOCK):
        number = start + tl.arange(0, _BLOCK)
        lengths = tl.load(entries + number * _SEQUENCE_WIDTH + 3, mask=number < count, other=0)
        widest = tl.maximum(widest, tl.max(lengths, 0))
    reach = tl.minimum(tl.minimum(longest + widest, history.length - history.first), _REACH)

    # The hash of any stretch of the history is a difference of two of these sums.
    so_far = tl.zeros([], tl.uint64)
    for start in range(0, reach, _BLOCK):
        back = start + tl.arange(0, _BLOCK)
        token = read(history, history.length - 1 - back, back < reach)
        terms = (token + 1).to(tl.uint64) * _power(back)
        tl.store(sums + back, so_far + tl.cumsum(terms, 0) - terms, mask=back < reach)
        so_far += tl.sum(terms, 0)
        rank = _rank_of(token, entries + count * _SEQUENCE_WIDTH, tl.load(table + _HEADS))
        tl.store(ranks + back, rank, mask=back < reach)
    tl.debug_barrier()

    clear = longest
    first_end = 0
    while first_end < clear:
        end = first_end + tl.arange(0, _ENDS_AT_ONCE)[None, :]
        power, before = _power(end), tl.load(sums + end, mask=end < reach, other=0)
        found = tl.zeros([_SEQUENCES_AT_ONCE, _ENDS_AT_ONCE], tl.int1)
        for start in range(0, count, _SEQUENCES_AT_ONCE):
            sequence = tl.minimum(start + tl.arange(0, _SEQUENCES_AT_ONCE), count - 1)
            entry = entries + sequence[:, None] * _SEQUENCE_WIDTH
            head = end + tl.load(entry + 3)
            head_rank = tl.load(ranks + head, mask=head < reach, other=-1)
            has_head = (head_rank >= tl.load(entry)) & (head_rank < tl.load(entry + 1))
            low, high = tl.load(entry + 4).to(tl.uint32), tl.load(entry + 5).to(tl.uint32)
            hashed = (high.to(tl.uint64) << 32) | low.to(tl.uint64)
            found |= has_head & (tl.load(sums + head, has_head, 0) - before == hashed * power)
        clear = tl.minimum(clear, tl.min(tl.where(found, end, clear)))
        first_end += _ENDS_AT_ONCE
    return clear


@jit
def _power(exponents: tl.tensor) -> tl.tensor:
    powers, square = tl.zeros_like(exponents).to(tl.uint64) + 1, tl.full([], _HASH_BASE, tl.uint64)
    for bit in tl.static_range(_REACH_BITS):
        powers = tl.where((exponents >> bit) & 1 != 0, powers * square, powers)
        square *= square
    return powers


@jit
def _rank_of(tokens: tl.tensor, heads: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Each token's rank if a sequence can start with it, else -1. A binary search."""
    at = tl.zeros_like(tokens)
    span = count
    while span > 1:
        half = span // 2
        at += tl.where(tl.load(heads + at + half, tokens >= 0, 0) <= tokens, half, 0)
        span -= half
    is_head = tl.load(heads + at, tokens >= 0, 0) == tokens
    return tl.load(heads + count + at, mask=is_head, other=-1)
