"""DRY's breakers as one int32 array, which any kernel can read.

The array has these parts, in order:

    SEQUENCES   the number of breakers that take several tokens
    HEADS       the number of tokens that can start one
    SPARED      where the set of tokens that are never penalised starts: by default at TOKENS
    TOKENS      the breakers of one token, as in `token_set.py`
    sequences   for each: its heads' first rank and end rank, its tail's start and length, and the
                low and high word of its tail's hash
    heads       those tokens, sorted; then the rank of each
    tails       tokens

A sequence is a head whose rank lies in its range, followed by exactly its tail. Ranks order the
vocabulary by the tokens' endings, so the tokens that end in a breaker's start are one range.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.text import hashed
from samplerkit.text.cache import cached_table
from samplerkit.text.token_set import token_set
from samplerkit.text.vocabulary import Tokens, Vocabulary

SEQUENCES, HEADS, SPARED, TOKENS = range(4)
SEQUENCE_WIDTH = 6
# A tail's hash is the sum of (token + 1) * HASH_BASE ** (its distance from the end), in 64 bits.
HASH_BASE = hashed.BASE
# Bounds the sequences per breaker. Only runs of one character make longer tokens.
_LONGEST_HEAD = 32

_NONE: Ids = np.zeros(0, np.int32)


class TextBreakers(NamedTuple):
    """What follows from the breaker strings. A tail's start counts from the first tail."""

    tokens: Ids = _NONE
    sequences: Ids = _NONE.reshape(0, SEQUENCE_WIDTH)
    heads: Ids = _NONE
    tails: Ids = _NONE


@cached_table
def breaker_table(tokens: Tokens, strings: tuple[str, ...], ids: tuple[int, ...]) -> Ids:
    text, ranks = TextBreakers(), _NONE
    if tokens.vocabulary is not None:
        text = text_breakers(tokens.vocabulary, strings)
        ranks = tokens.vocabulary.rank[text.heads]
    # An id beyond the vocabulary is a breaker anyway, and would only make the table larger.
    ids = tuple(token for token in ids if token < tokens.vocab_size)
    singles = token_set(tokens.special_ids(), text.tokens, ids)

    tails_start = TOKENS + len(singles) + text.sequences.size + 2 * len(text.heads)
    sequences = text.sequences + np.array([0, 0, tails_start, 0, 0, 0])
    header = np.array([len(sequences), len(text.heads), TOKENS])
    parts = (header, singles, sequences.ravel(), text.heads, ranks, text.tails)
    return np.concatenate(parts, dtype=np.int32)


def tail_lengths(table: Ids) -> Ids:
    first = TOKENS + 1 + table[TOKENS]
    return table[first + 3 : first + SEQUENCE_WIDTH * table[SEQUENCES] : SEQUENCE_WIDTH]


@cached_table
def text_breakers(vocabulary: Vocabulary, strings: tuple[str, ...]) -> TextBreakers:
    """The slow part of `breaker_table`, which a server can have ready from another thread."""
    is_breaker, is_head = np.zeros((2, len(vocabulary.rank)), bool)
    sequences: list[tuple[int, ...]] = []
    tails: list[int] = []
    for string in strings:
        is_breaker[vocabulary.containing(string)] = True
        for heads, tail in _sequences(vocabulary, string):
            is_head[heads.start : heads.stop] = True
            sequences.append((heads.start, heads.stop, len(tails), len(tail), *_hash(tail)))
            tails += tail
    return TextBreakers(
        np.flatnonzero(is_breaker).astype(np.int32),
        np.array(sequences, np.int32).reshape(-1, SEQUENCE_WIDTH),
        np.sort(vocabulary.by_ending[is_head]),
        np.array(tails, np.int32),
    )


def _hash(tail: list[int]) -> Ids:
    terms = (np.array(tail[::-1], np.int64) + 1) * hashed.powers(len(tail))
    return np.array([terms.sum()], np.int64).view(np.int32)


def _sequences(vocabulary: Vocabulary, string: str) -> Iterator[tuple[range, list[int]]]:
    """As in llama.cpp: any token that ends in the string's start, then the rest of the string."""
    for cut in range(1, min(len(string), _LONGEST_HEAD + 1)):
        if (heads := vocabulary.ending_with(string[:cut])) and (
            tail := vocabulary.encode_mid_line(string[cut:])
        ):
            yield heads, tail
    # A first character that takes several byte tokens is no token's ending.
    if not string[0].isascii():
        for text in (string, " " + string):
            tokens = vocabulary.encode_mid_line(text)
            if len(tokens) > 1:
                rank = int(vocabulary.rank[tokens[0]])
                yield range(rank, rank + 1), tokens[1:]
