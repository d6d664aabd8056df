"""Which characters make up words, and which tokens start one."""

import unicodedata
from bisect import bisect_right
from functools import cache

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.text.cache import cached_table
from samplerkit.text.token_set import token_set
from samplerkit.text.vocabulary import Vocabulary

# First and last code points. Chinese and Japanese punctuation is left out, as "." and "," are.
_UNSPACED = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x3007),  # The iteration mark, the closing mark and zero
    (0x302A, 0x302D),  # Tone marks for Han
    (0x3040, 0x312F),  # Hiragana, katakana, bopomofo
    (0x31A0, 0x31BF),  # More bopomofo
    (0x31F0, 0x31FF),  # Small katakana
    (0x3400, 0x4DBF),  # Han
    (0x4E00, 0x9FFF),
    (0xA9E0, 0xA9FF),  # More Myanmar
    (0xAA60, 0xAA7F),
    (0xF900, 0xFAFF),  # More Han
    (0xFF65, 0xFF9F),  # Half-width katakana
    (0x1AFF0, 0x1B16F),  # Rare kana
    (0x20000, 0x3347F),  # Rare Han
)
_UNSPACED_EDGES = [edge for first, last in _UNSPACED for edge in (first, last + 1)]
# Marks, though they only choose how the character before them is drawn, such as an emoji.
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
# No later character has a case or belongs to a script with spaces.
END_OF_ALPHABETS = 0x20000
_LAST_SPACE = 0x3000
# By its first byte, how many a character has in UTF-8. 0 for a byte that starts none.
_LENGTHS = bytes([1] * 0x80 + [0] * 0x42 + [2] * 0x1E + [3] * 0x10 + [4] * 5 + [0] * 11)


def is_word_character(character: str) -> bool:
    """Whether it is a letter, digit or combining mark of a script with spaces."""
    code, category = ord(character), unicodedata.category(character)
    is_unspaced = bisect_right(_UNSPACED_EDGES, code) % 2 == 1
    if is_unspaced or code in _VARIATION_SELECTORS or code >= END_OF_ALPHABETS:
        return False
    return category.startswith("L") or category in ("Nd", "Mn", "Mc")


@cached_table
def within_words(vocabulary: Vocabulary) -> Ids:
    """The set of the tokens that begin neither with white space nor in a script without spaces."""
    is_start = np.zeros(0x110000, bool)
    is_start[: _LAST_SPACE + 1] = [chr(code).isspace() for code in range(_LAST_SPACE + 1)]
    for first, last in _UNSPACED:
        is_start[first : last + 1] = True

    @cache
    def starts_word(character: bytes) -> bool:
        """Of a character's first bytes alone, whether most of those that begin so do."""
        if not character:
            return False
        codes = _code_points(character)
        return 2 * int(np.count_nonzero(is_start[codes.start : codes.stop])) > len(codes)

    starts = [starts_word(data and data[: _LENGTHS[data[0]]]) for data in vocabulary.token_bytes]
    return token_set(np.flatnonzero(np.logical_not(starts)))


def _code_points(start: bytes) -> range:
    """Those whose UTF-8 begins with these bytes."""
    length = _LENGTHS[start[0]]
    code = start[0] & (0xFF >> length)
    for byte in start[1:]:
        code = code << 6 | byte & 0x3F
    unknown_bits = 6 * (length - len(start))
    return range(code << unknown_bits, (code + 1) << unknown_bits)
