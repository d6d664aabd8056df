"""A vocabulary after folding, indexed for the tokens that would complete a phrase.

A token's *opening* is the end of a character that began before it, and its *ending* is the start
of one that goes on after it. Between them is its *body*, which alone can be folded beforehand.
While a character is unfinished, the text ends with its bytes so far and then WORD_START, since a
token that does not go on with it would start a word.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.text.folding import BREAK, NO_TEXT, WORD_END, WORD_START, fold, foldings
from samplerkit.text.hashed import Strings, changes, hash_of, powers, spans
from samplerkit.text.vocabulary import Vocabulary
from samplerkit.text.words import END_OF_ALPHABETS, is_word_character

# The most bytes, and so tokens, of one character.
LONGEST_CHARACTER = 4
# In `FoldedVocabulary.texts`, this comes before the bytes of a token that could not be folded.
UNFOLDED = b"\xfc"
_PARTS = re.compile(
    rb"([\x80-\xbf]{0,3})(.*?)([\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2}|)",
    re.DOTALL,
)


class _Parts(NamedTuple):
    opening: bytes
    body: bytes
    ending: bytes


class _Completion(NamedTuple):
    """The tokens from rank `first` to `end` add this text where the reply ends with `begun`."""

    added: bytes
    first: int
    end: int
    begun: bytes
    # Whether a phrase has to begin with what they add.
    must_start: bool


def as_word(part: bytes) -> int:
    """As numbers, the bytes of characters are in the order of their code points."""
    return int.from_bytes(part, "big")


def as_words(data: bytes) -> Ids:
    return np.frombuffer(data + bytes(-len(data) % 4), np.int32)


class FoldedVocabulary:
    def __init__(self, vocabulary: Vocabulary) -> None:
        special = set(vocabulary.special_ids.tolist())
        token_bytes = [
            NO_TEXT if token in special else data or NO_TEXT
            for token, data in enumerate(vocabulary.token_bytes)
        ]
        parts = [*map(_split, token_bytes)]
        self.texts = _texts(token_bytes, parts)
        self.bodies = Strings([body for _, body, _ in parts])
        self.body_endings = self.bodies.after()
        self.bodies.beginnings, self.bodies.wholes  # noqa: B018  Made now, like all the rest.
        # A token that is only an opening may not finish its character, so it counts as an ending.
        edges = [(first, last) if body or last else (b"", first) for first, body, last in parts]
        self.openings = np.array([as_word(first) for first, _ in edges], np.int64)
        self.endings = np.array([as_word(last) for _, last in edges], np.int64)
        self.word_edges = _word_edges()

        # In masking, the end of a token counts as that of a word.
        texts = [opening + body + WORD_END for opening, body, _ in parts]
        # In this order, the tokens that begin alike are one run.
        ranked = sorted(range(len(texts)), key=texts.__getitem__)
        self.by_beginning = np.array(ranked, np.int32)
        whole = _runs([b"" if parts[token].opening else texts[token] for token in ranked])
        split = _runs_after_split_characters([parts[token] for token in ranked])
        columns = np.concatenate([whole, split], axis=1)
        # A token completes a phrase only by adding a character to it.
        columns = columns[:, (columns[0] != 0) & (columns[0] != hash_of(WORD_END))]
        self._completions = columns[:, columns[0].argsort()].copy()

    def completions(self, phrases: Strings) -> tuple[Ids, Ids, Ids]:
        """Hashes of what a text may end with; and for each, the first rank and the end rank of a
        run of tokens that would then complete a phrase.
        """
        rests, known = phrases.after(), self._completions[0]
        low = known.searchsorted(rests)
        counts = known.searchsorted(rests, "right") - low
        places = np.repeat(np.arange(len(rests)), counts)
        _, first, end, begun, power, must_start = self._completions.take(spans(low, counts), axis=1)
        before = _written_before(phrases)[places]
        kept = (before == 0) | (must_start == 0)
        return (before * power + begun)[kept], first[kept], end[kept]


@lru_cache(maxsize=8)
def folded(vocabulary: Vocabulary) -> FoldedVocabulary:
    return FoldedVocabulary(vocabulary)


def _split(data: bytes) -> _Parts:
    if data.isascii():
        return _Parts(b"", fold(data.decode()), b"")
    match = _PARTS.fullmatch(data)
    assert match is not None
    return _Parts(match[1], fold(match[2].decode(errors="surrogateescape")), match[3])


@cache
def _word_edges() -> Ids:
    """Where each run of word characters past ASCII starts and stops, as `as_word` counts."""
    codes = np.arange(0x80, END_OF_ALPHABETS)
    is_in_word = np.array([is_word_character(chr(code)) for code in codes.tolist()])
    firsts = codes[is_in_word & ~np.roll(is_in_word, 1)]
    lasts = codes[is_in_word & ~np.roll(is_in_word, -1)]
    words = [[as_word(chr(code).encode()) for code in it.tolist()] for it in (firsts, lasts)]
    edges: Ids = (np.array(words, np.int64).T + np.array([0, 1])).ravel()
    return edges


def _texts(token_bytes: list[bytes], parts: list[_Parts]) -> Ids:
    """The number of tokens; the byte at which each one's text starts, and the last one's ends;
    and those texts. A token with an opening or an ending stays as it is, after UNFOLDED.
    """
    texts = [
        UNFOLDED + data if opening or ending else body
        for data, (opening, body, ending) in zip(token_bytes, parts, strict=True)
    ]
    starts = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.concatenate([[len(texts)], starts, as_words(b"".join(texts))], dtype=np.int32)


def _written_before(phrases: Strings) -> Ids:
    """As `Strings.before`, but a character has no WORD_END before it while it is unfinished."""
    before, goes_on = phrases.before(), phrases.data & 0xC0 == 0x80
    inside = np.flatnonzero(goes_on)
    written = 1 + goes_on[inside - 1] + (goes_on[inside - 1] & goes_on[inside - 2])
    starts = inside - written
    marks = starts - (phrases.data[starts - 1] == ord(WORD_END))
    before[inside] += (before[marks] - before[starts]) * powers(LONGEST_CHARACTER)[written]
    return before


def _runs(texts: list[bytes]) -> Ids:
    """A column for each run of sorted texts: the hash of what they begin with, their first and end
    rank, the hash of the bytes that must come just before, and BASE to the number of those; and
    whether it holds only at a phrase's start.
    """
    strings = Strings(texts)
    beginnings = strings.before()
    order = beginnings.argsort(kind="stable")
    is_first, ranks = changes(beginnings[order]), strings.owners[order]
    first, last = ranks[is_first], ranks[np.roll(is_first, -1)]
    zeros = np.zeros(len(first), np.int64)
    return np.stack([beginnings[order][is_first], first, last + 1, zeros, zeros + 1, zeros])


def _runs_after_split_characters(ranked: list[_Parts]) -> Ids:
    """As `_runs`, for the tokens that have an opening."""
    runs = _by_opening(ranked)
    found = [*_after_unchanged_characters(runs), *_after_changed_characters(runs)]
    added, begun = Strings([it.added for it in found]), Strings([it.begun for it in found])
    numbers = np.array([(it.first, it.end, it.must_start) for it in found], np.int64)
    first, end, must_start = numbers.reshape(-1, 3).T
    power = powers(LONGEST_CHARACTER + 1)[begun.lengths]
    return np.stack([added.hashes, first, end, begun.hashes, power, must_start])


# By the last bytes of a character: each text that tokens have after them, with a run of those.
_Runs = dict[bytes, list[tuple[bytes, int, int]]]


def _by_opening(ranked: list[_Parts]) -> _Runs:
    runs: dict[tuple[bytes, bytes], list[list[int]]] = defaultdict(list)
    for rank, (opening, body, _) in enumerate(ranked):
        for cut in range(1, len(opening) + 1):
            # What is left of an opening after its character is no text.
            after = body + WORD_END if cut == len(opening) else BREAK
            for length in range(len(after) + 1):
                earlier = runs[opening[:cut], after[:length]]
                if earlier and earlier[-1][1] == rank:
                    earlier[-1][1] = rank + 1
                else:
                    earlier.append([rank, rank + 1])
    by_opening: _Runs = defaultdict(list)
    for (opening, rest), ranks in runs.items():
        by_opening[opening] += [(rest, first, end) for first, end in ranks]
    return by_opening


def _after_unchanged_characters(runs: _Runs) -> Iterator[_Completion]:
    """Only the phrase tells whether the character is part of a word, so both forms are listed."""
    for opening, following in runs.items():
        for rest, first, end in following:
            yield _Completion(opening + rest, first, end, WORD_START, False)
            yield _Completion(opening + WORD_START + rest, first, end, WORD_START, False)
            # Where the phrase comes after the character, nothing tells. It may start a word.
            if rest and not rest.startswith(WORD_END):
                yield _Completion(WORD_START + rest, first, end, b"", True)


def _after_changed_characters(runs: _Runs) -> Iterator[_Completion]:
    for character, folding in foldings().items():
        data = character.encode()
        for cut in range(1, len(data)):
            begun = data[:cut] + WORD_START
            for rest, first, end in runs.get(data[cut:], ()):
                # One character may fold to several, and a phrase may start or stop among them.
                for start in range(len(folding)):
                    for stop in range(len(folding) if rest else start + 1, len(folding) + 1):
                        added = fold(folding[start:stop]) + rest
                        yield _Completion(added, first, end, begun, start > 0)
