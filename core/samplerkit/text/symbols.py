"""What the loop guard knows of each token's text, as one int32 array.

A token's *symbol* is its text without white space or case. The first half of the array has each
token's symbol, as the lowest id that has it; or for DIGITS, their value. The second half has its
*traits*: the flags below, and from WIDTH_SHIFT up, the columns that its symbol takes on a screen.
"""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplerkit.arrays import Ids
from samplerkit.text.cache import cached_table
from samplerkit.text.vocabulary import Vocabulary

BLANK = 1 << 0
AFTER_SPACE = 1 << 1
LINE_END = 1 << 2
DIGITS = 1 << 3
# Letters only.
WORD = 1 << 4
CAPITALS = 1 << 5
# In a script that is written without spaces.
UNSPACED = 1 << 6
# The rest of a character that an earlier token began.
FRAGMENT = 1 << 7
# Signs that code, tables and records have, and running prose does not.
MARKUP = 1 << 8
ENDS_IN_COMMA = 1 << 9
WIDTH_SHIFT = 10

# Those of a longer token would not fit a word of the table.
_MOST_DIGITS = 9
_MARKUP = re.compile(rb"""[{}\[\]<>|\\\t]|["'][:,]|[,;][A-Za-z]""")
# Characters are told by their first bytes, since a token may hold no more of one.
_SIGN = re.compile(rb"[\xc2\xe2\xef-\xff]|\xe3\x80")
_UNSPACED = re.compile(rb"\xe0[\xb8-\xbf]|\xe1[\x80-\x82\x9e\x9f]|[\xe3-\xe9]")
_LATER_BYTES = bytes(range(0x80, 0xC0))
_ALL_BUT_WIDE = bytes(range(0xE3))


class Described(NamedTuple):
    """One entry for each token of a text."""

    symbols: Ids
    traits: Ids

    def has(self, flags: int) -> NDArray[np.bool_]:
        """Whether each token has any of them."""
        found: NDArray[np.bool_] = (self.traits & flags) != 0
        return found


@cached_table
def symbol_table(vocabulary: Vocabulary) -> Ids:
    first_with: dict[bytes, int] = {}
    symbols, traits = [], []
    for token, data in enumerate(vocabulary.token_bytes):
        text = "".join(data.decode(errors="surrogateescape").split())
        folded = text.casefold().encode(errors="surrogateescape")
        traits.append(_traits(data, text))
        symbols.append(int(text) if traits[-1] & DIGITS else first_with.setdefault(folded, token))
    return np.array(symbols + traits, np.int32)


def describe(table: Ids, ids: Ids) -> Described:
    """An id past the tokenizer's, as of a sound, is a symbol by itself and has no traits."""
    symbols, traits = table.reshape(2, -1)
    described = Described(symbols.take(ids, mode="clip"), traits.take(ids, mode="clip"))
    if len(unknown := (ids >= len(symbols)).nonzero()[0]):
        described.symbols[unknown], described.traits[unknown] = ids[unknown], 0
    return described


def _traits(data: bytes, text: str) -> int:
    """`text` is the token's `data` without white space."""
    bare = text.encode(errors="surrogateescape")
    narrow, wide = bare.translate(None, _LATER_BYTES), bare.translate(None, _ALL_BUT_WIDE)
    traits = (len(narrow) + len(wide)) << WIDTH_SHIFT
    if data[:1].isspace():
        traits |= AFTER_SPACE
    if b"\n" in data:
        traits |= LINE_END
    if _MARKUP.search(data):
        traits |= MARKUP
    if data.endswith((b",", b";")):
        traits |= ENDS_IN_COMMA
    if not bare:
        return traits | BLANK
    if not narrow:
        return traits | FRAGMENT
    if data.lstrip().isdigit() and len(bare) <= _MOST_DIGITS:
        return traits | DIGITS
    if text.isalpha() or _has_only_letters(bare):
        traits |= WORD
        if text.isupper():
            traits |= CAPITALS
        if _UNSPACED.search(bare):
            traits |= UNSPACED
    return traits


def _has_only_letters(data: bytes) -> bool:
    """Vowel signs count as letters, and so does a part of what is likely to be one."""
    whole_characters = data.decode(errors="ignore")
    categories = {unicodedata.category(character)[0] for character in whole_characters}
    return categories <= {"L", "M"} and not _SIGN.search(data)
