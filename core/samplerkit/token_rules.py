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

NO_RULES: Ids = np.zeros(HEADER, np.int32)


@lru_cache(maxsize=128)
def compile_rules(
    vocabulary: Vocabulary | None,
    strings: tuple[str, ...],
    breaker_ids: tuple[int, ...],
    end_ids: tuple[int, ...],
) -> Ids:
    special = [np.array(end_ids, np.int64)]
    breakers, newlines = [np.array(breaker_ids, np.int64)], []
    sequences: dict[tuple[range, tuple[int, ...]], None] = {}
    if vocabulary is not None:
        special.append(vocabulary.special_ids)
        newlines.append(vocabulary.containing("\n"))
        for string in strings:
            breakers.append(vocabulary.containing(string))
            sequences.update(dict.fromkeys(_sequences(vocabulary, string)))
    bit_sets = _bit_sets(np.concatenate(special + breakers), np.concatenate(special + newlines))

    heads = ranks = np.zeros(0, np.int32)
    if vocabulary is not None and sequences:
        is_head = np.zeros(len(vocabulary.rank), bool)
        for span, _ in sequences:
            is_head[span.start : span.stop] = True
        heads = np.sort(vocabulary.by_ending[is_head])
        ranks = vocabulary.rank[heads]

    tails_start = HEADER + bit_sets.size + SEQUENCE * len(sequences) + 2 * len(heads)
    entries: list[int] = []
    tails: list[int] = []
    for span, tail in sequences:
        entries += [span.start, span.stop, tails_start + len(tails), len(tail)]
        tails += tail
    header = [bit_sets.shape[1], len(sequences), len(heads)]
    parts = (header, bit_sets.ravel(), entries, heads, ranks, tails)
    return np.concatenate([np.asarray(part, np.int32) for part in parts])


def _sequences(vocabulary: Vocabulary, string: str) -> Iterator[tuple[range, tuple[int, ...]]]:
    """As in llama.cpp: any token that ends in the string's start, then the rest of the string."""
    for cut in range(1, min(len(string), _LONGEST_HEAD + 1)):
        if (heads := vocabulary.ending_with(string[:cut])) and (
            tail := vocabulary.spell(string[cut:])
        ):
            yield heads, tuple(tail)
    # A first character that takes several byte tokens is no token's ending.
    if not string[0].isascii():
        for text in (string, " " + string):
            tokens = vocabulary.spell(text)
            if len(tokens) > 1:
                rank = int(vocabulary.rank[tokens[0]])
                yield range(rank, rank + 1), tuple(tokens[1:])


def _bit_sets(*members: Ids) -> Ids:
    valid = [ids[(ids >= 0) & (ids < _LARGEST_VOCABULARY)] for ids in members]
    words = max(int(ids.max(initial=0)) for ids in valid) // 32 + 1
    flags = np.zeros((len(valid), 32 * words), bool)
    for row, ids in zip(flags, valid, strict=True):
        row[ids] = True
    return np.packbits(flags, axis=1, bitorder="little").view(np.int32)
