import math

import numpy as np
from torch import Tensor

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.chain_data import ChainData, window_start
from samplerkit.backends.cpu.history_kernels import find_repeats, for_histories
from samplerkit.backends.cpu.jit import FLOAT, IDS32, INT, LOGITS, in_token_set, inline, kernel
from samplerkit.backends.cpu.row import Row
from samplerkit.backends.plain.hits import Hits
from samplerkit.steps.builtin.dry import MAX_EXPONENT, MAX_PENALTY
from samplerkit.text.breakers import HEADS, SEQUENCE_WIDTH, SEQUENCES, SPARED, TOKENS


def apply(row: Row) -> None:
    history, chain, settings = row.history, row.chain, row.settings
    _subtract_penalties(
        history[window_start(len(history), chain, settings.dry_range) :],
        chain.tables["dry"],
        row.edit(),
        settings.dry_multiplier,
        settings.dry_base,
        settings.dry_allowed_length,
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
    )


def scatter(logits: Tensor, hits: Hits) -> None:
    logits.view(-1).index_add_(0, hits.places, hits.amounts, alpha=-1)


@inline
def _is_breaker(token: int, table: Ids, vocab_size: int) -> bool:
    if not 0 <= token < vocab_size:
        return True
    return in_token_set(table, TOKENS, token)


@kernel(*for_histories(INT, IDS32))
def _length_after_sequences(history: Ids, longest: int, table: Ids) -> int:
    """How many tokens, up to `longest`, follow the latest breaker of several tokens."""
    entries = TOKENS + 1 + table[TOKENS]
    heads_start = entries + SEQUENCE_WIDTH * table[SEQUENCES]
    heads = table[heads_start : heads_start + table[HEADS]]
    # Ranks by distance from the end: -2 until looked up, -1 for a token that is no head.
    ranks = np.full(longest + table[entries + 3 : heads_start : SEQUENCE_WIDTH].max(), -2)
    for back in range(longest):
        end = len(history) - 1 - back
        for entry in range(entries, heads_start, SEQUENCE_WIDTH):
            tail, length = table[entry + 2], table[entry + 3]
            if length > end or history[end] != table[tail + length - 1]:
                continue
            # Check the head first: many long breakers may share most of their tail.
            if ranks[back + length] == -2:
                at = np.searchsorted(heads, history[end - length])
                is_head = at < len(heads) and heads[at] == history[end - length]
                ranks[back + length] = table[heads_start + len(heads) + at] if is_head else -1
            if not table[entry] <= ranks[back + length] < table[entry + 1]:
                continue
            matched = 0
            while matched < length and history[end - length + 1 + matched] == table[tail + matched]:
                matched += 1
            if matched == length:
                return back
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


@kernel(*for_histories(IDS32, INT, FLOAT, FLOAT, INT), exact=True)
def _penalties(
    history: Ids, table: Ids, vocab_size: int, multiplier: float, base: float, allowed: int
) -> tuple[Ids, Floats]:
    # Once the penalty is at its cap, a longer match changes nothing.
    to_cap = math.log(MAX_PENALTY / multiplier) / math.log(base) + 1 if base > 1 else 0.0
    longest = allowed + int(min(max(to_cap, 0.0), MAX_EXPONENT))
    tokens, lengths = dry_repeats(history, table, vocab_size, allowed, longest)
    amounts = np.empty(len(tokens), np.float32)
    for i in range(len(tokens)):
        amounts[i] = min(multiplier * base ** (lengths[i] - allowed), MAX_PENALTY)
    return tokens, amounts


@kernel(*for_histories(IDS32, LOGITS, FLOAT, FLOAT, INT))
def _subtract_penalties(
    history: Ids, table: Ids, logits: Floats, multiplier: float, base: float, allowed: int
) -> None:
    tokens, amounts = _penalties(history, table, len(logits), multiplier, base, allowed)
    for i in range(len(tokens)):
        logits[tokens[i]] -= amounts[i]
