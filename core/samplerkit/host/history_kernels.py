"""numba kernels that scan a history. They keep nothing between calls, so nothing goes stale."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from samplerkit.arrays import Floats, Ids
from samplerkit.host.jit import FLOAT, IDS32, IDS64, INDICES, INT, LOGITS, inline, kernel
from samplerkit.steps.dry import MAX_EXPONENT, MAX_PENALTY
from samplerkit.steps.penalties import LARGEST_LOGIT
from samplerkit.token_rules import HEADER, SEQUENCE

_BLOCK = 256


def _for_histories(*rest: Any) -> Iterator[tuple[Any, ...]]:
    return ((history, *rest) for history in (IDS32, IDS64))


@inline
def _is_breaker(token: int, rules: Ids, vocab_size: int) -> bool:
    if not 0 <= token < vocab_size:
        return True
    return bool(token >> 5 < rules[0] and rules[HEADER + (token >> 5)] >> (token & 31) & 1)


@kernel(*_for_histories(INT, IDS32))
def _length_after_sequences(history: Ids, longest: int, rules: Ids) -> int:
    """How many tokens, up to `longest`, follow the latest breaker of several tokens."""
    entries = HEADER + 2 * rules[0]
    heads_start = entries + SEQUENCE * rules[1]
    heads = rules[heads_start : heads_start + rules[2]]
    # The rank of the token so far from the end, once it has been looked up; -1 if it is no head.
    ranks = np.full(longest + rules[entries + 3 : heads_start : SEQUENCE].max(), -2)
    for back in range(longest):
        end = len(history) - 1 - back
        for entry in range(entries, heads_start, SEQUENCE):
            tail, length = rules[entry + 2], rules[entry + 3]
            if length > end or history[end] != rules[tail + length - 1]:
                continue
            # The head before the rest of the tail, which many long breakers may share.
            if ranks[back + length] == -2:
                at = np.searchsorted(heads, history[end - length])
                is_head = at < len(heads) and heads[at] == history[end - length]
                ranks[back + length] = rules[heads_start + len(heads) + at] if is_head else -1
            if not rules[entry] <= ranks[back + length] < rules[entry + 1]:
                continue
            matched = 0
            while matched < length and history[end - length + 1 + matched] == rules[tail + matched]:
                matched += 1
            if matched == length:
                return back
    return longest


@kernel(*_for_histories(INT, INT, INT))
def find_repeats(history: Ids, shortest: int, longest: int, vocab_size: int) -> tuple[Ids, Ids]:
    """The tokens that followed an earlier copy of the history's end, and each one's longest copy.

    This is the Z-algorithm on the reversed history, so it is linear whatever the text. It runs
    only in the blocks where a vectorised pass finds the last two tokens again.
    """
    size = len(history)
    if size <= shortest:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    second = min(shortest, 2) - 1
    newest, before = history[size - 1], history[size - 1 - second]
    own = np.zeros(longest, np.int64)
    tokens = np.empty(min(size, vocab_size), np.int32)
    lengths = np.empty_like(tokens)
    # Each token's place in those two. It needs no clearing, since they confirm a right entry.
    places = np.empty(vocab_size, np.uint32)
    found = left = right = 0
    # The latest token whose copy cannot get longer. In a loop, it follows every further copy.
    settled = history.dtype.type(-1)

    # A copy that ends at `end` is followed by history[end + 1].
    for stop in range(size - 1, second, -_BLOCK):
        start = max(stop - _BLOCK, second)
        if size - stop >= longest:
            candidates = 0
            # Unsigned, or each index would be checked for being negative.
            for at in range(np.uint64(start), np.uint64(stop)):
                same = (history[at] == newest) & (history[at - np.uint64(second)] == before)
                candidates += same & (history[at + np.uint64(1)] != settled)
            if not candidates:
                continue
        for end in range(stop - 1, start - 1, -1):
            if history[np.uint64(end)] != newest or history[end - second] != before:
                continue
            shift, token = size - 1 - end, history[end + 1]
            wanted = 0 <= token < vocab_size
            place = np.int64(places[token]) if wanted else found
            if place >= found or tokens[place] != token:
                place = found
            known = lengths[place] if place < found else 0
            wanted &= known < longest
            if shift >= longest and not wanted:
                continue
            length = min(own[shift - left], right - shift) if shift < right else 0
            limit = min(longest, end + 1)
            while length < limit and history[end - length] == history[size - 1 - length]:
                length += 1
            if shift < longest:
                own[shift] = length
            if shift + length > right:
                left, right = shift, shift + length
            if wanted and length >= shortest and length > known:
                places[token], tokens[place], lengths[place] = place, token, length
                found += place == found
                settled = token if length == longest else settled

    return tokens[:found].astype(np.int64), lengths[:found].astype(np.int64)


@kernel(*_for_histories(IDS32, INT, INT, INT))
def dry_repeats(
    history: Ids, rules: Ids, vocab_size: int, shortest: int, longest: int
) -> tuple[Ids, Ids]:
    """`find_repeats`, with no breaker in a copy or among the tokens."""
    # A copy equals the history's end, so it is enough to look for breakers there.
    clear = 0
    while clear < min(longest, len(history)):
        if _is_breaker(history[len(history) - 1 - clear], rules, vocab_size):
            break
        clear += 1
    if rules[1] and clear >= shortest:
        clear = _length_after_sequences(history, clear, rules)
    if clear < shortest:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    tokens, lengths = find_repeats(history, shortest, clear, vocab_size)
    kept = 0
    for i in range(len(tokens)):
        if not _is_breaker(tokens[i], rules, vocab_size):
            tokens[kept], lengths[kept] = tokens[i], lengths[i]
            kept += 1
    return tokens[:kept], lengths[:kept]


@kernel(*_for_histories(IDS32, INT, FLOAT, FLOAT, INT), exact=True)
def dry_penalties(
    history: Ids, rules: Ids, vocab_size: int, multiplier: float, base: float, allowed: int
) -> tuple[Ids, Floats]:
    # Once the penalty is at its cap, a longer match changes nothing.
    to_cap = math.log(MAX_PENALTY / multiplier) / math.log(base) + 1 if base > 1 else 0.0
    longest = allowed + int(min(max(to_cap, 0.0), MAX_EXPONENT))
    tokens, lengths = dry_repeats(history, rules, vocab_size, allowed, longest)
    amounts = np.empty(len(tokens), np.float32)
    for i in range(len(tokens)):
        amounts[i] = min(multiplier * base ** (lengths[i] - allowed), MAX_PENALTY)
    return tokens, amounts


@kernel(*_for_histories(IDS32, LOGITS, FLOAT, FLOAT, INT))
def subtract_dry_penalties(
    history: Ids, rules: Ids, logits: Floats, multiplier: float, base: float, allowed: int
) -> None:
    tokens, amounts = dry_penalties(history, rules, len(logits), multiplier, base, allowed)
    for i in range(len(tokens)):
        logits[tokens[i]] -= amounts[i]


@kernel(*_for_histories(INT, INT))
def count_tokens(history: Ids, counted_from: int, vocab_size: int) -> tuple[Ids, Ids]:
    """The distinct tokens, and how often each occurs from the position `counted_from` on."""
    seen = np.zeros(vocab_size, np.int32)
    result = np.empty((2, min(len(history), vocab_size) + 1), np.int64)
    found = 0
    for position in range(len(history)):
        token = history[position]
        if 0 <= token < vocab_size:
            # Without a branch, which new and known tokens would mispredict.
            is_new = seen[token] == 0
            result[0, found] = token
            found += is_new
            seen[token] += np.int32(is_new) + np.int32(position >= counted_from)
    for i in range(found):
        result[1, i] = seen[result[0, i]] - 1
    return result[0, :found], result[1, :found]


@kernel((LOGITS, INDICES, LOGITS, FLOAT), exact=True)
def penalise(logits: Floats, tokens: Ids, amounts: Floats, penalty: float) -> None:
    divisor = np.float32(penalty)
    for i in range(len(tokens)):
        old = logits[tokens[i]]
        if math.isfinite(old):
            new = (old / divisor if old > 0 else old * divisor) - amounts[i]
            logits[tokens[i]] = min(max(new, -LARGEST_LOGIT), LARGEST_LOGIT)
