import math

import numpy as np
from torch import Tensor

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.chain_data import ChainData, window_start
from samplerkit.backends.cpu.history_kernels import find_repeats, for_histories, own_repeat
from samplerkit.backends.cpu.jit import FLOAT, IDS32, INT, LOGITS, in_token_set, inline, kernel
from samplerkit.backends.cpu.logits_kernels import LEAST_LIVE
from samplerkit.backends.cpu.row import Row
from samplerkit.backends.plain.hits import Hits
from samplerkit.steps.builtin.dry import COPY_DEPTH, MAX_EXPONENT, MAX_PENALTY
from samplerkit.text.breakers import HASH_BASE, HEADS, SEQUENCE_WIDTH, SEQUENCES, SPARED, TOKENS


def apply(row: Row) -> None:
    history, chain, settings = row.history, row.chain, row.settings
    logits = row.edit()
    longest = longest_match(history, chain, len(logits))
    if settings.dry_range or settings.ignore_prompt:
        history = history[window_start(len(history), chain, settings.dry_range) :]
    _subtract_penalties(
        history,
        chain.tables["dry"],
        logits,
        settings.dry_multiplier,
        settings.dry_base,
        settings.dry_allowed_length,
        longest,
    )


def find(history: Ids, chain: ChainData, vocab_size: int) -> tuple[Ids, Floats]:
    settings = chain.settings
    return _penalties(
        history[window_start(len(history), chain, settings.dry_range) :],
        chain.tables["dry"],
        vocab_size,
        settings.dry_multiplier,
        settings.dry_base,
        settings.dry_allowed_length,
        longest_match(history, chain, vocab_size),
    )


def longest_match(history: Ids, chain: ChainData, vocab_size: int) -> int:
    """The length at which a match stops counting, breakers aside."""
    settings = chain.settings
    longest: int = settings.dry_allowed_length + MAX_EXPONENT
    if not settings.dry_spares_copies:
        return longest
    window = history[window_start(len(history), chain, settings.dry_range) :]
    reply_length = len(history) - chain.prompt_length
    return min(longest, own_repeat(window, reply_length, COPY_DEPTH, vocab_size))


def scatter(logits: Tensor, hits: Hits) -> None:
    logits.view(-1).index_add_(0, hits.places, hits.amounts, alpha=-1)


@inline
def _is_breaker(token: int, table: Ids, vocab_size: int) -> bool:
    if not 0 <= token < vocab_size:
        return True
    return in_token_set(table, TOKENS, token)


@inline
def _rank_of_head(token: int, table: Ids, heads_start: int) -> int:
    """-1 for a token that is no head."""
    heads = table[heads_start : heads_start + table[HEADS]]
    at = np.searchsorted(heads, token)
    return table[heads_start + len(heads) + at] if at < len(heads) and heads[at] == token else -1


@kernel(*for_histories(INT, IDS32))
def _length_after_sequences(history: Ids, longest: int, table: Ids) -> int:
    """How many tokens, up to `longest`, follow the latest breaker of several tokens.

    Hashes find the tails, since in a loop many long breakers may nearly match at every place.
    """
    size, entries = len(history), TOKENS + 1 + table[TOKENS]
    heads_start = entries + SEQUENCE_WIDTH * table[SEQUENCES]
    reach = min(longest + table[entries + 3 : heads_start : SEQUENCE_WIDTH].max(), size)
    # By distance from the end: the low word of the hash of all up to there, and the base's power.
    hashes, powers = np.zeros(reach + 1, np.uint32), np.ones(reach + 1, np.uint32)
    for back in range(reach):
        far = reach - 1 - back
        hashes[far] = history[size - 1 - far] + 1 + np.int64(hashes[far + 1]) * HASH_BASE
        powers[back + 1] = np.int64(powers[back]) * HASH_BASE
    # Likewise the tokens' ranks as heads, -2 until looked up.
    ranks = np.full(reach, -2)

    for entry in range(entries, heads_start, SEQUENCE_WIDTH):
        tail, length, wanted = table[entry + 2], table[entry + 3], np.uint32(table[entry + 4])
        places = min(longest, reach - length)
        if places <= 0:
            continue
        before, power, hits = hashes[length:], powers[length], False
        for back in range(places):
            hits |= np.uint32(hashes[back] - power * before[back]) == wanted
        for back in range(places if hits else 0):
            head = size - 1 - back - length
            if ranks[back + length] == -2:
                ranks[back + length] = _rank_of_head(history[head], table, heads_start)
            if (
                table[entry] <= ranks[back + length] < table[entry + 1]
                and np.uint32(hashes[back] - power * before[back]) == wanted
                and np.array_equal(history[head + 1 : size - back], table[tail : tail + length])
            ):
                longest = back
                break
    return longest


@kernel(*for_histories(IDS32, INT, INT, INT))
def dry_repeats(
    history: Ids, table: Ids, vocab_size: int, shortest: int, longest: int
) -> tuple[Ids, Ids]:
    """`find_repeats`, with no breaker in a copy, and no spared token among the tokens."""
    # A copy equals the history's end, so it is enough to look for breakers there.
    clear = 0
    while clear < min(longest, len(history)):
        if _is_breaker(history[len(history) - 1 - clear], table, vocab_size):
            break
        clear += 1
    if table[SEQUENCES] and clear >= shortest:
        clear = _length_after_sequences(history, clear, table)
    if clear < shortest:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    tokens, lengths = find_repeats(history, shortest, clear, vocab_size)
    kept = 0
    for i in range(len(tokens)):
        if not in_token_set(table, table[SPARED], tokens[i]):
            tokens[kept], lengths[kept] = tokens[i], lengths[i]
            kept += 1
    return tokens[:kept], lengths[:kept]


@kernel(*for_histories(IDS32, INT, FLOAT, FLOAT, INT, INT), exact=True)
def _penalties(
    history: Ids,
    table: Ids,
    vocab_size: int,
    multiplier: float,
    base: float,
    allowed: int,
    longest: int,
) -> tuple[Ids, Floats]:
    # Once the penalty is at its cap, a longer match changes nothing.
    to_cap = math.log(MAX_PENALTY / multiplier) / math.log(base) + 1 if base > 1 else 0.0
    longest = min(longest, allowed + int(min(max(to_cap, 0.0), MAX_EXPONENT)))
    tokens, lengths = dry_repeats(history, table, vocab_size, allowed, longest)
    amounts = np.empty(len(tokens), np.float32)
    for i in range(len(tokens)):
        amounts[i] = min(multiplier * base ** (lengths[i] - allowed), MAX_PENALTY)
    return tokens, amounts


@kernel(*for_histories(IDS32, LOGITS, FLOAT, FLOAT, INT, INT))
def _subtract_penalties(
    history: Ids,
    table: Ids,
    logits: Floats,
    multiplier: float,
    base: float,
    allowed: int,
    longest: int,
) -> None:
    tokens, amounts = _penalties(history, table, len(logits), multiplier, base, allowed, longest)
    for i in range(len(tokens)):
        if logits[tokens[i]] >= LEAST_LIVE:
            logits[tokens[i]] -= amounts[i]
