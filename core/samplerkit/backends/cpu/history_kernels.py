"""numba kernels that scan a history. They keep nothing between calls, so nothing goes stale."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.backends.cpu.jit import IDS32, IDS64, INDICES, INT, in_token_set, kernel

_BLOCK = 256


def for_histories(*rest: Any) -> Iterator[tuple[Any, ...]]:
    return ((history, *rest) for history in (IDS32, IDS64))


@kernel(*for_histories(INT, INT, INT))
def find_repeats(history: Ids, shortest: int, longest: int, vocab_size: int) -> tuple[Ids, Ids]:
    """The tokens that followed an earlier copy of the history's end, and each one's longest copy.

    This is the Z-algorithm on the reversed history, so it is linear whatever the text. It runs
    only in the blocks where a vectorised pass finds the last two tokens again.
    """
    size = len(history)
    # An id that is no token equals no other. A copy equals the end, so it is enough to look there.
    for back in range(min(longest, size)):
        if not 0 <= history[size - 1 - back] < vocab_size:
            longest = back
            break
    if size <= shortest or longest < shortest:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    second = min(shortest, 2) - 1
    newest, before = history[size - 1], history[size - 1 - second]
    own = np.zeros(longest, np.int64)
    tokens = np.empty(min(size, vocab_size), np.int32)
    lengths = np.empty_like(tokens)
    # Each token's index in `tokens`. It starts as garbage: an entry counts only if `tokens` agrees.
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


@kernel(*for_histories(INT, INT, INT, INT))
def _extent(history: Ids, first: int, end: int, reach: int, depth: int) -> int:
    """Of the matches before these places: the longest up to `reach`, and one more for each further
    match of `depth` tokens.
    """
    size, longest, deep = len(history), 0, 0
    matching = np.empty(_BLOCK, np.int32)
    for start in range(first, end, _BLOCK):
        # Only a match of this length changes the result. A vectorised pass tries both its ends.
        stop, wanted = min(start + _BLOCK, end), min(longest + 1, depth)
        if wanted > reach:
            break
        newest, oldest, candidates = history[size - 1], history[size - wanted], 0
        for at in range(np.uint64(max(start, wanted)), np.uint64(stop)):
            is_newest = history[at - np.uint64(1)] == newest
            candidates += is_newest & (history[at - np.uint64(wanted)] == oldest)
        if not candidates:
            continue
        # Depth by depth, since in a loop all of a block's places go deep together.
        matching[:] = 1
        for back in range(1, reach + 1):
            skipped, token, count = max(back - start, 0), history[size - back], 0
            earlier = history[start + skipped - back : max(stop - back, 0)]
            flags = matching[skipped:]
            for at in range(len(earlier)):
                flags[at] &= earlier[at] == token
                count += flags[at]
            if not count:
                break
            longest = max(longest, back)
            deep += count if back == depth else 0
    return longest + max(deep - 1, 0)


@kernel(*for_histories(INT, INT, INT))
def own_repeat(history: Ids, reply_length: int, depth: int, vocab_size: int) -> int:
    """By how much the history's end matches the reply further than it matches the prompt."""
    size = len(history)
    # An id that is no token equals no other, so no match reaches past one.
    reach = 0
    while reach < min(depth, size) and 0 <= history[size - 1 - reach] < vocab_size:
        reach += 1
    reply_start = max(size - reply_length, 0)
    repeat = _extent(history, reply_start, size, reach, depth)
    if not repeat:
        return 0
    # A copy is something that the reply wrote, so it is no longer than the reply.
    return repeat - _extent(history, 0, reply_start, min(reach, reply_length), depth)


@kernel(*for_histories(INT, INT))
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


@kernel((INDICES, IDS32))
def outside_token_set(tokens: Ids, words: Ids) -> Any:
    flags = np.empty(len(tokens), np.bool_)
    for at, token in enumerate(tokens):
        flags[at] = not in_token_set(words, 0, token)
    return flags
