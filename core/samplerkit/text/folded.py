"""A vocabulary after case folding, indexed for the tokens that would complete a phrase.

A token's *opening* is the end of a character that began before it, and its *ending* is the start
of one that goes on after it. Between them is its *body*, which alone can be folded beforehand.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.text.hashed import Strings, changes, powers
from samplerkit.text.vocabulary import Vocabulary

# A byte that UTF-8 never has, so that no phrase reaches across it.
NO_TEXT = b"\xff"
_PARTS = re.compile(
    rb"([\x80-\xbf]{0,3})(.*?)([\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2}|)",
    re.DOTALL,
)
# No later character has a case.
_END_OF_CASES = 0x20000


@cache
def foldings() -> dict[str, str]:
    """The characters of several bytes that folding changes, and what they become."""
    characters = map(chr, range(0x80, _END_OF_CASES))
    return {it: it.casefold() for it in characters if it.casefold() != it}


def as_word(part: bytes) -> int:
    return int.from_bytes(part, "little")


class FoldedVocabulary:
    def __init__(self, vocabulary: Vocabulary) -> None:
        special = set(vocabulary.special_ids.tolist())
        parts = [
            _split(NO_TEXT if token in special else data or NO_TEXT)
            for token, data in enumerate(vocabulary.token_bytes)
        ]
        self.bodies = Strings([body for _, body, _ in parts])
        self.body_endings = self.bodies.after()
        self.bodies.beginnings, self.bodies.wholes  # noqa: B018  Made now, like all the rest.
        # A token that is only an opening may not finish its character, so it counts as an ending.
        edges = [(first, last) if body or last else (b"", first) for first, body, last in parts]
        self.openings = np.array([as_word(first) for first, _ in edges], np.int64)
        self.endings = np.array([as_word(last) for _, last in edges], np.int64)

        # In this order, the tokens that begin alike are one run.
        texts = [first + body for first, body, _ in parts]
        ranked = sorted(range(len(texts)), key=texts.__getitem__)
        self.by_beginning = np.array(ranked, np.int32)
        texts = [texts[token] for token in ranked]
        columns = np.concatenate([_runs(texts), _runs_after_split_capitals(texts)], axis=1)
        self._completions = columns[:, columns[0].argsort()].copy()

    def completions(self, phrases: Strings) -> tuple[Ids, Ids, Ids]:
        """Hashes of what a text may end with; and for each, the first rank and the end rank of a
        run of tokens that would then complete a phrase.
        """
        rests, known = phrases.after(), self._completions[0]
        low, high = known.searchsorted(rests), known.searchsorted(rests, "right")
        counts = (high - low) * (rests != 0)
        places = np.repeat(np.arange(len(rests)), counts)
        found = np.arange(len(places)) + (low + counts - counts.cumsum())[places]
        _, first, end, begun, power, must_start = self._completions.take(found, axis=1)
        before = phrases.before()[places]
        keys = before * power + begun
        kept = (keys != 0) & ((before == 0) | (must_start == 0))
        return keys[kept], first[kept], end[kept]


@lru_cache(maxsize=8)
def folded(vocabulary: Vocabulary) -> FoldedVocabulary:
    return FoldedVocabulary(vocabulary)


def _split(data: bytes) -> tuple[bytes, bytes, bytes]:
    if data.isascii():
        return b"", data.lower(), b""
    match = _PARTS.fullmatch(data)
    assert match is not None
    body = match[2].decode(errors="surrogateescape").casefold().encode(errors="surrogateescape")
    return match[1], body, match[3]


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


def _runs_after_split_capitals(texts: list[bytes]) -> Ids:
    """As `_runs`, for the tokens that finish a character which folding then changes."""
    found = list(_after_split_capitals(texts))
    added, begun = Strings([row[0] for row in found]), Strings([row[1] for row in found])
    first, end, must_start = np.array([row[2:] for row in found], np.int64).reshape(-1, 3).T
    return np.stack([added.hashes, first, end, begun.hashes, powers(4)[begun.lengths], must_start])


def _after_split_capitals(texts: list[bytes]) -> Iterator[tuple[bytes, bytes, int, int, bool]]:
    # By an opening: each text that tokens have after it, with their first and end rank.
    runs: dict[bytes, dict[bytes, list[int]]] = defaultdict(dict)
    for rank, text in enumerate(texts):
        if b"\x80" <= text < b"\xc0":
            for cut in range(1, 4):
                for end in range(cut, len(text) + 1):
                    runs[text[:cut]].setdefault(text[cut:end], [rank, 0])[1] = rank + 1
    for character, folding in foldings().items():
        data = character.encode()
        for cut in range(1, len(data)):
            for rest, (first, end) in runs[data[cut:]].items():
                # One character may fold to several, and a phrase may start or stop among them.
                for start in range(len(folding)):
                    for stop in range(len(folding) if rest else start + 1, len(folding) + 1):
                        yield folding[start:stop].encode() + rest, data[:cut], first, end, start > 0
