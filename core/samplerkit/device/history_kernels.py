"""Triton kernels for the steps that read a history on the GPU.

One program handles a row. It first notes what it finds in `marks`, a word per token, and then
takes each note back with an exchange: one lane wins each token, and the marks end up zero again.

Helpers' results are assigned before they are used, which older releases of Triton need in a loop.
"""

import triton.language as tl

from samplerkit import token_rules
from samplerkit.device.records import (
    HEADER,
    LAYOUT_WIDTH,
    LENGTH,
    START,
    column,
    in_bit_set,
    jit,
    kernel,
    load_float,
    record_of,
    stage_column,
)
from samplerkit.steps import dry, penalties

_PENALTIES_STAGE = stage_column("penalties")
_DRY_STAGE = stage_column("dry")
_NGRAM_STAGE = stage_column("no_repeat_ngram")
_RULES = column("rules")
_PROMPT_LENGTH = column("prompt_length")
_IGNORE_PROMPT = column("ignore_prompt")
_REPETITION = column("repetition_penalty")
_FREQUENCY = column("frequency_penalty")
_PRESENCE = column("presence_penalty")
_PENALTY_RANGE = column("penalty_range")
_MULTIPLIER = column("dry_multiplier")
_BASE = column("dry_base")
_ALLOWED = column("dry_allowed_length")
_DRY_RANGE = column("dry_range")
_NGRAM_SIZE = column("no_repeat_ngram_size")

_SEQUENCE = tl.constexpr(token_rules.SEQUENCE)
_MAX_EXPONENT = tl.constexpr(dry.MAX_EXPONENT)
_MAX_PENALTY = tl.constexpr(dry.MAX_PENALTY)
_LARGEST_LOGIT = tl.constexpr(penalties.LARGEST_LOGIT)
_INFINITY = tl.constexpr(float("inf"))
_SEEN = tl.constexpr(1 << 30)
_SMALL_BLOCK = tl.constexpr(256)

_kernel = kernel("tokens", "layout", "records", "rules", "rows", "stage")


@jit
def _window(
    tokens: tl.tensor, layout: tl.tensor, record: tl.tensor, row: tl.tensor, reach: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The part of the row's history that a step reads: its start, length and first position."""
    length = tl.load(layout + row * LAYOUT_WIDTH + LENGTH).to(tl.int32)
    first = tl.minimum(tl.load(record + _PROMPT_LENGTH) * tl.load(record + _IGNORE_PROMPT), length)
    first = tl.where(reach > 0, tl.maximum(first, length - reach), first)
    return tokens + tl.load(layout + row * LAYOUT_WIDTH + START) + first, length - first, first


@jit
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32), 0) > 0


@jit
def _mark_repeats(
    history: tl.tensor,
    size: tl.tensor,
    shortest: tl.tensor,
    longest: tl.tensor,
    marks: tl.tensor,
    vocab_size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Mark each token with 1 + the longest copy of the history's end that it followed."""
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        token = tl.load(history + at, mask=at < size, other=-1)
        wanted = (token >= 0) & (token < vocab_size)
        matching = wanted
        length = tl.zeros([BLOCK], tl.int32)
        depth = 0
        going = longest > 0
        while going:
            matching &= at > depth
            earlier = tl.load(history + at - 1 - depth, mask=matching, other=-1)
            matching &= earlier == tl.load(history + size - 1 - depth)
            length += matching.to(tl.int32)
            depth += 1
            going = (depth < longest) & _any(matching)
        tl.atomic_max(marks + token, length + 1, mask=wanted & (length >= shortest), sem="relaxed")
    tl.debug_barrier()


@jit
def _sequence_ends_at(history: tl.tensor, end: tl.tensor, rules: tl.tensor) -> tl.tensor:
    count, head_count = tl.load(rules + 1), tl.load(rules + 2)
    entries = rules + HEADER + 2 * tl.load(rules)
    heads = entries + count * _SEQUENCE
    found = 0
    for start in range(0, count, _SMALL_BLOCK):
        number = start + tl.arange(0, _SMALL_BLOCK)
        entry = entries + number * _SEQUENCE
        tail = tl.load(entry + 2, mask=number < count, other=0)
        length = tl.load(entry + 3, mask=number < count, other=0)
        matching = (number < count) & (length <= end)
        last = tl.load(rules + tail + length - 1, mask=matching, other=-1)
        matching &= last == tl.load(history + end)
        if _any(matching):
            # The head before the rest of the tail, which many long breakers may share.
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
            going = _any(matching & (depth < length))
            while going:
                due = matching & (depth < length)
                expected = tl.load(rules + tail + length - 1 - depth, mask=due, other=0)
                matching &= (depth >= length) | (expected == tl.load(history + end - depth))
                depth += 1
                going = _any(matching & (depth < length))
            found += tl.sum(matching.to(tl.int32), 0)
    return found > 0


@jit
def _length_without_breakers(
    history: tl.tensor, size: tl.tensor, longest: tl.tensor, rules: tl.tensor, vocab_size: tl.tensor
) -> tl.tensor:
    clear = tl.minimum(longest, size)
    for start in range(0, longest, _SMALL_BLOCK):
        back = start + tl.arange(0, _SMALL_BLOCK)
        token = tl.load(history + size - 1 - back, mask=back < clear, other=-1)
        outside = (token < 0) | (token >= vocab_size)
        breaks = outside | in_bit_set(rules + HEADER, tl.load(rules), token, ~outside)
        clear = tl.min(tl.where(breaks, tl.minimum(back, clear), clear), 0)
    if tl.load(rules + 1) > 0:
        checked = 0
        while checked < clear:
            clear = tl.where(_sequence_ends_at(history, size - 1 - checked, rules), checked, clear)
            checked += 1
    return clear


@_kernel
def dry_kernel(
    logits: tl.tensor,
    marks: tl.tensor,
    tokens: tl.tensor,
    layout: tl.tensor,
    records: tl.tensor,
    rules: tl.tensor,
    rows: tl.tensor,
    vocab_size: tl.tensor,
    stage: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    marks += tl.program_id(0).to(tl.int64) * vocab_size
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        record = record_of(layout, records, row)
        if tl.load(record + _DRY_STAGE) == stage:
            history, size, _ = _window(tokens, layout, record, row, tl.load(record + _DRY_RANGE))
            own_rules = rules + tl.load(record + _RULES)
            allowed = tl.load(record + _ALLOWED)
            multiplier = load_float(record + _MULTIPLIER)
            growth = tl.log2(load_float(record + _BASE))
            # Once the penalty is at its cap, a longer match changes nothing.
            to_cap = -tl.log2(multiplier / _MAX_PENALTY) / tl.maximum(growth, 1e-9) + 1
            to_cap = tl.where(growth > 0, tl.minimum(tl.maximum(to_cap, 0), _MAX_EXPONENT), 0)
            longest = allowed + to_cap.to(tl.int32)
            longest = _length_without_breakers(history, size, longest, own_rules, vocab_size)
            if longest >= allowed:
                _mark_repeats(history, size, allowed, longest, marks, vocab_size, BLOCK)
                newest = tl.load(history + size - 1)
                line = logits + tl.cast(row, tl.int64) * vocab_size
                for start in range(1, size, BLOCK):
                    at = start + tl.arange(0, BLOCK)
                    follows = tl.load(history + at - 1, mask=at < size, other=-1) == newest
                    token = tl.load(history + at, mask=follows, other=-1)
                    hit = (token >= 0) & (token < vocab_size)
                    mark = tl.atomic_xchg(marks + token, 0, mask=hit, sem="relaxed")
                    hit &= mark > 0
                    hit &= ~in_bit_set(own_rules + HEADER, tl.load(own_rules), token, hit)
                    excess = tl.where(hit, mark - 1 - allowed, 0)
                    amount = tl.minimum(multiplier * tl.exp2(growth * excess), _MAX_PENALTY)
                    tl.store(line + token, tl.load(line + token, mask=hit) - amount, mask=hit)
                tl.debug_barrier()


@_kernel
def penalties_kernel(
    logits: tl.tensor,
    marks: tl.tensor,
    tokens: tl.tensor,
    layout: tl.tensor,
    records: tl.tensor,
    rules: tl.tensor,
    rows: tl.tensor,
    vocab_size: tl.tensor,
    stage: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    marks += tl.program_id(0).to(tl.int64) * vocab_size
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        record = record_of(layout, records, row)
        if tl.load(record + _PENALTIES_STAGE) == stage:
            reach = tl.load(record + _PENALTY_RANGE)
            history, size, first = _window(tokens, layout, record, row, reach)
            generated_from = tl.load(record + _PROMPT_LENGTH) - first
            for start in range(0, size, BLOCK):
                at = start + tl.arange(0, BLOCK)
                token = tl.load(history + at, mask=at < size, other=-1)
                inside = (token >= 0) & (token < vocab_size)
                generated = at >= generated_from
                tl.atomic_or(marks + token, _SEEN, mask=inside & ~generated, sem="relaxed")
                tl.atomic_add(marks + token, 1, mask=inside & generated, sem="relaxed")
            tl.debug_barrier()

            line = logits + tl.cast(row, tl.int64) * vocab_size
            repetition = load_float(record + _REPETITION)
            frequency, presence = load_float(record + _FREQUENCY), load_float(record + _PRESENCE)
            for start in range(0, size, BLOCK):
                at = start + tl.arange(0, BLOCK)
                token = tl.load(history + at, mask=at < size, other=-1)
                hit = (token >= 0) & (token < vocab_size)
                mark = tl.atomic_xchg(marks + token, 0, mask=hit, sem="relaxed")
                hit &= mark > 0
                count = tl.where(hit, mark & (_SEEN - 1), 0)
                amount = _within_bounds(count * frequency + tl.where(count > 0, presence, 0))
                old = tl.load(line + token, mask=hit, other=0)
                new = tl.where(old > 0, old / repetition, old * repetition) - amount
                new = _within_bounds(new)
                tl.store(line + token, new, mask=hit & (tl.abs(old) < _INFINITY))
            tl.debug_barrier()


@jit
def _within_bounds(values: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values, -_LARGEST_LOGIT), _LARGEST_LOGIT)


@_kernel
def no_repeat_ngram_kernel(
    logits: tl.tensor,
    marks: tl.tensor,
    tokens: tl.tensor,
    layout: tl.tensor,
    records: tl.tensor,
    rules: tl.tensor,
    rows: tl.tensor,
    vocab_size: tl.tensor,
    stage: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    marks += tl.program_id(0).to(tl.int64) * vocab_size
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        record = record_of(layout, records, row)
        if tl.load(record + _NGRAM_STAGE) == stage:
            history, size, _ = _window(tokens, layout, record, row, 0)
            length = tl.load(record + _NGRAM_SIZE) - 1
            _mark_repeats(history, size, length, tl.minimum(length, size), marks, vocab_size, BLOCK)

            # Usually the first block has a live token that stays, and the search ends there.
            line = logits + tl.cast(row, tl.int64) * vocab_size
            searched = 0
            spared = 0
            while (searched < vocab_size) & (spared == 0):
                other = searched + tl.arange(0, BLOCK)
                live = tl.load(line + other, mask=other < vocab_size, other=-_INFINITY) > -_INFINITY
                free = tl.load(marks + other, mask=live, other=1, volatile=True) == 0
                spared = tl.sum(free.to(tl.int32), 0)
                searched += BLOCK
            tl.debug_barrier()

            for start in range(0, size, BLOCK):
                at = start + tl.arange(0, BLOCK)
                token = tl.load(history + at, mask=at < size, other=-1)
                hit = (token >= 0) & (token < vocab_size)
                hit &= tl.atomic_xchg(marks + token, 0, mask=hit, sem="relaxed") > 0
                if spared > 0:
                    tl.store(line + token, -_INFINITY, mask=hit)
            tl.debug_barrier()


KERNELS = {
    "penalties": penalties_kernel,
    "dry": dry_kernel,
    "no_repeat_ngram": no_repeat_ngram_kernel,
}
