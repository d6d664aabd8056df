"""The form in which a reply and a banned phrase are compared: UTF-8, with these changes.

Letters are case-folded and quotes are straight. Each character that is no part of a word stands
between WORD_END and WORD_START. So a phrase that must begin a word only has to begin with
WORD_START, and any search for bytes finds whole words.
"""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Literal

from samplerkit.text.words import END_OF_ALPHABETS, is_word_character

Match = Literal["start", "word", "anywhere"]

# UTF-8 never has these bytes.
WORD_END, WORD_START, NO_TEXT = b"\xfd", b"\xfe", b"\xff"
# What a special token or a byte that is no character becomes. No phrase reaches across it.
BREAK = WORD_END + NO_TEXT + WORD_START
_STRAIGHT_QUOTES = str.maketrans(
    "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f", "''''" + '""""'
)


def fold(text: str) -> bytes:
    """A lone surrogate stands for a byte that is no character."""
    return b"".join(map(_fold_character, text))


def fold_phrases(phrases: Iterable[str], match: Match) -> list[bytes]:
    """The distinct phrases, each with the word boundaries that a match must have."""
    return [*dict.fromkeys(_fold_phrase(phrase, match) for phrase in phrases if phrase)]


def simplify(text: str) -> str:
    """Folding without the word boundaries."""
    return text.casefold().translate(_STRAIGHT_QUOTES)


@cache
def foldings() -> dict[str, str]:
    """The characters of several bytes that `simplify` changes, and what they become."""
    characters = map(chr, range(0x80, END_OF_ALPHABETS))
    changed = (it for it in characters if it.casefold() != it or ord(it) in _STRAIGHT_QUOTES)
    return {it: simplify(it) for it in changed}


def _fold_phrase(phrase: str, match: Match) -> bytes:
    text = fold(phrase)
    if match != "anywhere" and phrase.casefold()[0].isalnum() and not text.startswith(WORD_END):
        text = WORD_START + text
    if match == "word" and not text.endswith(WORD_START):
        text += WORD_END
    return text


@lru_cache(maxsize=1 << 14)
def _fold_character(character: str) -> bytes:
    if "\ud800" <= character <= "\udfff":
        return BREAK
    data = simplify(character).encode()
    return data if is_word_character(character) else WORD_END + data + WORD_START
