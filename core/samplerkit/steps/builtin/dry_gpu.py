import triton.language as tl

from samplerkit.backends.gpu.history_passes import any_of, history_kernel, mark_repeats, window
from samplerkit.backends.gpu.records import (
    STAGE,
    TABLE,
    in_token_set,
    jit,
    load_float,
    parameter,
    record_of,
)
from samplerkit.steps.builtin.dry import MAX_EXPONENT, MAX_PENALTY, STEP
from samplerkit.text import breakers

_MULTIPLIER = parameter(STEP, "dry_multiplier")
_BASE = parameter(STEP, "dry_base")
_ALLOWED = parameter(STEP, "dry_allowed_length")
_DRY_RANGE = parameter(STEP, "dry_range")
_MAX_EXPONENT = tl.constexpr(MAX_EXPONENT)
_MAX_PENALTY = tl.constexpr(MAX_PENALTY)

_SEQUENCES = tl.constexpr(breakers.SEQUENCES)
_HEADS = tl.constexpr(breakers.HEADS)
_SPARED = tl.constexpr(breakers.SPARED)
_TOKENS = tl.constexpr(breakers.TOKENS)
_SEQUENCE_WIDTH = tl.constexpr(breakers.SEQUENCE_WIDTH)
_SMALL_BLOCK = tl.constexpr(256)


@jit
def _sequence_ends_at(history: tl.tensor, end: tl.tensor, table: tl.tensor) -> tl.tensor:
    count, head_count = tl.load(table + _SEQUENCES), tl.load(table + _HEADS)
    entries = table + _TOKENS + 1 + tl.load(table + _TOKENS)
    heads = entries + count * _SEQUENCE_WIDTH
    found = 0
    for start in range(0, count, _SMALL_BLOCK):
        number = start + tl.arange(0, _SMALL_BLOCK)
        entry = entries + number * _SEQUENCE_WIDTH
        tail = tl.load(entry + 2, mask=number < count, other=0)
        length = tl.load(entry + 3, mask=number < count, other=0)
        matching = (number < count) & (length <= end)
        last = tl.load(table + tail + length - 1, mask=matching, other=-1)
        matching &= last == tl.load(history + end)
        if any_of(matching):
            # Check the head first: many long breakers may share most of their tail.
            head = tl.load(history + end - length, mask=matching, other=0)
            # A binary search for each head among the sorted ones.
            at = tl.zeros([_SMALL_BLOCK], tl.int32)
            span = head_count
            while span > 1:
                half = span // 2
                at += tl.where(tl.load(heads + at + half) <= head, half, 0)
                span -= half
            rank = tl.load(heads + head_count + at)
            matching &= tl.load(heads + at) == head
            matching &= tl.load(entry, mask=matching, other=0) <= rank
            matching &= tl.load(entry + 1, mask=matching, other=0) > rank
            depth = 1
            going = any_of(matching & (depth < length))
            while going:
                due = matching & (depth < length)
                expected = tl.load(table + tail + length - 1 - depth, mask=due, other=0)
                matching &= (depth >= length) | (expected == tl.load(history + end - depth))
                depth += 1
                going = any_of(matching & (depth < length))
            found += tl.sum(matching.to(tl.int32), 0)
    return found > 0


@jit
def _length_without_breakers(
    history: tl.tensor, size: tl.tensor, longest: tl.tensor, table: tl.tensor, vocab_size: tl.tensor
) -> tl.tensor:
    clear = tl.minimum(longest, size)
    for start in range(0, longest, _SMALL_BLOCK):
        back = start + tl.arange(0, _SMALL_BLOCK)
        token = tl.load(history + size - 1 - back, mask=back < clear, other=-1)
        outside = (token < 0) | (token >= vocab_size)
        breaks = outside | in_token_set(table + _TOKENS, token, ~outside)
        clear = tl.min(tl.where(breaks, tl.minimum(back, clear), clear), 0)
    if tl.load(table + _SEQUENCES) > 0:
        checked = 0
        while checked < clear:
            clear = tl.where(_sequence_ends_at(history, size - 1 - checked, table), checked, clear)
            checked += 1
    return clear


@history_kernel
def kernel(
    logits: tl.tensor,
    marks: tl.tensor,
    tokens: tl.tensor,
    layout: tl.tensor,
    records: tl.tensor,
    tables: tl.tensor,
    record_width: tl.tensor,
    block_start: tl.tensor,
    rows: tl.tensor,
    vocab_size: tl.tensor,
    stage: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    marks += tl.program_id(0).to(tl.int64) * vocab_size
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        record = record_of(layout, records, record_width, row)
        block = record + block_start
        if tl.load(block + STAGE) == stage:
            history, size, _ = window(tokens, layout, record, row, tl.load(block + _DRY_RANGE))
            table = tables + tl.load(block + TABLE)
            allowed = tl.load(block + _ALLOWED)
            multiplier = load_float(block + _MULTIPLIER)
            growth = tl.log2(load_float(block + _BASE))
            # Once the penalty is at its cap, a longer match changes nothing.
            to_cap = -tl.log2(multiplier / _MAX_PENALTY) / tl.maximum(growth, 1e-9) + 1
            to_cap = tl.where(growth > 0, tl.minimum(tl.maximum(to_cap, 0), _MAX_EXPONENT), 0)
            longest = allowed + to_cap.to(tl.int32)
            longest = _length_without_breakers(history, size, longest, table, vocab_size)
            if longest >= allowed:
                mark_repeats(history, size, allowed, longest, marks, vocab_size, BLOCK)
                newest = tl.load(history + size - 1)
                line = logits + tl.cast(row, tl.int64) * vocab_size
                for start in range(1, size, BLOCK):
                    at = start + tl.arange(0, BLOCK)
                    follows = tl.load(history + at - 1, mask=at < size, other=-1) == newest
                    token = tl.load(history + at, mask=follows, other=-1)
                    hit = (token >= 0) & (token < vocab_size)
                    mark = tl.atomic_xchg(marks + token, 0, mask=hit, sem="relaxed")
                    hit &= mark > 0
                    hit &= ~in_token_set(table + tl.load(table + _SPARED), token, hit)
                    excess = tl.where(hit, mark - 1 - allowed, 0)
                    amount = tl.minimum(multiplier * tl.exp2(growth * excess), _MAX_PENALTY)
                    tl.store(line + token, tl.load(line + token, mask=hit) - amount, mask=hit)
                tl.debug_barrier()
