"""A request's breakers and protected tokens as one int32 array, which any kernel can read.

The array has these parts, in order:

    header      words in a bit set, number of sequences, number of heads
    breakers    a bit set of tokens
    protected   a bit set of tokens
    sequences   per multi-token breaker: first rank, end rank, start of its tail, tail length
    heads       the tokens that can start a sequence, sorted; then the rank of each
    tails       tokens

A sequence is a head token whose rank lies in its range, followed by exactly its tail.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.vocabulary import Vocabulary

HEADER = 3
SEQUENCE = 4
DEFAULT_BREAKERS = ("\n", ":", '"', "*")
# No vocabulary is this large, so a larger id is a breaker anyway.
_LARGEST_VOCABULARY = 1 << 22
# Bounds the sequences per breaker. Only runs of one character make longer tokens.
_LONGEST_HEAD = 32

_NONE: Ids = np.zeros(0, np.int32)
NO_RULES: Ids = np.zeros(HEADER, np.int32)


class TextRules(NamedTuple):
    """What follows from the breaker strings. A tail's start counts from the first tail."""

    breakers: Ids
    sequences: Ids
    heads: Ids
    tails: Ids


@lru_cache(maxsize=128)
def compile_rules(
    vocabulary: Vocabulary | None,
    strings: tuple[str, ...],
    breaker_ids: tuple[int, ...],
    end_ids: tuple[int, ...],
) -> Ids:
    special = np.array([end for end in end_ids if 0 <= end < _LARGEST_VOCABULARY], np.int64)
    newlines = _NONE
    text, ranks = TextRules(_NONE, _NONE.reshape(0, SEQUENCE), _NONE, _NONE), _NONE
    if vocabulary is not None:
        special = np.concatenate([special, vocabulary.special_ids])
        newlines, text = vocabulary.containing("\n"), text_rules(vocabulary, strings)
        ranks = vocabulary.rank[text.heads]
    breakers = np.concatenate([special, text.breakers, np.array(breaker_ids, np.int64)])
    bit_sets = _bit_sets(breakers, np.concatenate([special, newlines]))

    tails_start = HEADER + bit_sets.size + text.sequences.size + 2 * len(text.heads)
    sequences = text.sequences + np.array([0, 0, tails_start, 0])
    header = np.array([bit_sets.shape[1], len(sequences), len(text.heads)])
    parts = (header, bit_sets.ravel(), sequences.ravel(), text.heads, ranks, text.tails)
    return np.concatenate(parts, dtype=np.int32)


@lru_cache(maxsize=128)
def text_rules(vocabulary: Vocabulary, strings: tuple[str, ...]) -> TextRules:
    """The slow part of `compile_rules`, which a server can have ready from another thread."""
    is_breaker, is_head = np.zeros((2, len(vocabulary.rank)), bool)
    sequences: list[tuple[int, int, int, int]] = []
    tails: list[int] = []
    for string in strings:
        is_breaker[vocabulary.containing(string)] = True
        for heads, tail in _sequences(vocabulary, string):
            is_head[heads.start : heads.stop] = True
            sequences.append((heads.start, heads.stop, len(tails), len(tail)))
            tails += tail
    return TextRules(
        np.flatnonzero(is_breaker).astype(np.int32),
        np.array(sequences, np.int32).reshape(-1, SEQUENCE),
        np.sort(vocabulary.by_ending[is_head]),
        np.array(tails, np.int32),
    )


def _sequences(vocabulary: Vocabulary, string: str) -> Iterator[tuple[range, list[int]]]:
    """As in llama.cpp: any token that ends in the string's start, then the rest of the string."""
    for cut in range(1, min(len(string), _LONGEST_HEAD + 1)):
        if (heads := vocabulary.ending_with(string[:cut])) and (
            tail := vocabulary.spell(string[cut:])
        ):
            yield heads, tail
    # A first character that takes several byte tokens is no token's ending.
    if not string[0].isascii():
        for text in (string, " " + string):
            tokens = vocabulary.spell(text)
            if len(tokens) > 1:
                rank = int(vocabulary.rank[tokens[0]])
                yield range(rank, rank + 1), tokens[1:]


def _bit_sets(*members: Ids) -> Ids:
    valid = [ids[(ids >= 0) & (ids < _LARGEST_VOCABULARY)] for ids in members]
    words = max(int(ids.max(initial=0)) for ids in valid) // 32 + 1
    flags = np.zeros((len(valid), 32 * words), bool)
    for row, ids in zip(flags, valid, strict=True):
        row[ids] = True
    return np.packbits(flags, axis=1, bitorder="little").view(np.int32)
