"""What in a prompt can be the reason for a reply's repetition.

It is read only when a rule would otherwise hold, so never for most replies.
"""

from functools import cached_property

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.reply.loops.grams import gram_hashes, has_occurred
from samplerkit.reply.loops.ids import Tokens, as_ids, as_string
from samplerkit.reply.loops.stretch import GRAM, TOKENS_PER_GRAM
from samplerkit.text import symbols
from samplerkit.text.symbols import Described, describe

SHARE_OF_WORDS = 0.7
REPEATED_TOKENS = 96
# In a passage, a token with another symbol outweighs so many with one of its own.
STRANGER_WEIGHT = 3
# A reply may be this much longer than the text that it works on.
GROWTH = 2


class Prompt:
    """`tokens` is held by reference. `table` is that of `text/symbols.py`."""

    def __init__(self, tokens: Tokens, table: Ids | None) -> None:
        self._tokens, self._table = tokens, table

    @cached_property
    def string(self) -> str:
        return as_string(self._tokens)

    def may_ask_for(self, prose: Described) -> bool:
        """Whether it has most of the words, or repeats itself, as then its translation would."""
        words = prose.symbols[prose.has(symbols.WORD)]
        own_words = self._text.symbols[self._text.has(symbols.WORD)]
        known = np.count_nonzero(np.isin(words, own_words, kind="table"))
        return bool(known >= SHARE_OF_WORDS * len(words)) or self._repeated >= REPEATED_TOKENS

    def allowance(self, reply: Described, repeated: int) -> int:
        """How many more tokens like the reply's last `repeated` it can account for.

        A copy that is indented, escaped or sorted has other tokens than its source, but the same
        symbols. So this compares the longest passages that are made of those. A translation has
        neither, but its source repeats itself too.
        """
        own = Described(reply.symbols[-repeated:], reply.traits[-repeated:])
        if (as_a_copy := GROWTH * _passage(self._text, own) - _passage(reply, own)) > 0:
            return as_a_copy
        return GROWTH * self._repeated - len(reply.symbols)

    @cached_property
    def _text(self) -> Described:
        assert self._table is not None
        return describe(self._table, as_ids(self.string))

    @cached_property
    def _repeated(self) -> int:
        """The most tokens in a row whose 8-grams have each occurred three times before."""
        is_worn = has_occurred(gram_hashes(as_ids(self.string), GRAM), TOKENS_PER_GRAM)
        others = np.flatnonzero(~is_worn)
        return int(np.diff(others, append=len(is_worn)).max(initial=1)) - 1


def _passage(text: Described, own: Described) -> int:
    """The tokens with `own`'s symbols, in the part of the text where they most outweigh the others.

    White space does not count, and all digits are alike.
    """
    own_symbols = own.symbols[~own.has(symbols.DIGITS | symbols.BLANK)]
    is_digits = text.has(symbols.DIGITS)
    is_own = np.isin(text.symbols, own_symbols, kind="table") & ~is_digits
    if own.has(symbols.DIGITS).any():
        is_own |= is_digits
    is_own = is_own[~text.has(symbols.BLANK)]
    scores = np.zeros(len(is_own) + 1, np.int32)
    np.cumsum(np.where(is_own, 1, -STRANGER_WEIGHT), out=scores[1:])
    end = int((scores - np.minimum.accumulate(scores)).argmax())
    return int(np.count_nonzero(is_own[scores[: end + 1].argmin() : end]))
