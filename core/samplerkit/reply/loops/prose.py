"""Telling running prose, which is not meant to repeat, from data and verse, which may be."""

import numpy as np

from samplerkit.text import symbols
from samplerkit.text.symbols import Described

LINE_TOKENS, LINE_COLUMNS = 20, 50
WORD_SHARE = 0.6
DISTINCT_WORDS = 4
# DNA and base64 are letters too, but have no spaces.
TOKENS_PER_SPACE = 16


def is_prose(text: Described) -> bool:
    is_word, is_after_space = text.has(symbols.WORD), text.has(symbols.AFTER_SPACE)
    # As in a row of CSV.
    opens_field = text.has(symbols.ENDS_IN_COMMA)[:-1] & (is_word & ~is_after_space)[1:]
    if text.has(symbols.MARKUP).any() or opens_field.any():
        return False
    tokens = len(text.traits)
    lines = np.count_nonzero(text.has(symbols.LINE_END))
    columns = int((text.traits >> symbols.WIDTH_SHIFT).sum())
    spaces = np.count_nonzero(text.has(symbols.AFTER_SPACE | symbols.UNSPACED))
    return bool(
        tokens >= LINE_TOKENS * lines
        and columns >= LINE_COLUMNS * lines
        and tokens <= TOKENS_PER_SPACE * spaces
        and np.count_nonzero(is_word) >= WORD_SHARE * np.count_nonzero(~text.has(symbols.FRAGMENT))
        and len(set(text.symbols[is_word & ~text.has(symbols.CAPITALS)].tolist())) >= DISTINCT_WORDS
    )
