"""The patient rule: a long window of the reply has hardly any new symbols, or only a few.

Each condition allows so many of something in the window. So one look tells how far the window has
to move before the rule can hold, which in most text is more than half its length.
"""

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.reply.loops.grams import gram_hashes
from samplerkit.reply.loops.ids import as_ids
from samplerkit.reply.loops.reading import read_roughly, read_symbols
from samplerkit.text.symbols import MARKUP, describe

GRAM = 4
TOKENS_PER_GRAM, TOKENS_PER_NEW_GRAM = 3, 500
# A stuck thought keeps finding new orders for its phrases. So does code, which has more markup.
MUSING_TOKENS_PER_NEW_GRAM = MUSING_TOKENS_PER_MARKUP = 50
# In a short window, at most one for every 8 tokens.
FEW_SYMBOLS, TOKENS_PER_SYMBOL = 16, 8
# A 4-gram is new if it has not occurred earlier in the window, or in six times as many tokens
# before it, up to this number.
MEMORY, WINDOWS_OF_MEMORY = 12_288, 6
# So many of a window's last symbols are mostly enough to show that it has more than a few.
_SAMPLE = 256


class Window:
    """The last `tokens` of a string of ids, which may only grow."""

    def __init__(self, tokens: int, in_thought: bool) -> None:
        self.tokens = tokens
        self._most_symbols = min(FEW_SYMBOLS, tokens // TOKENS_PER_SYMBOL)
        self._most_grams = tokens // TOKENS_PER_GRAM
        self._memory = min(MEMORY, WINDOWS_OF_MEMORY * tokens)
        self._in_thought = in_thought
        self._slot_bits = tokens.bit_length() + 1
        # The rule cannot hold while the string is shorter.
        self.first_chance = tokens

    def start_after(self, place: int) -> None:
        self.first_chance = max(self.first_chance, place + self.tokens)

    def is_loop(self, table: Ids, string: str) -> bool:
        start = len(string) - self.tokens
        for earliest_start in (self._by_estimate, self._by_definition):
            self.start_after(earliest_start(table, string, start))
            if self.first_chance > len(string):
                return False
        return True

    def _by_estimate(self, table: Ids, string: str, start: int) -> int:
        """A shortcut. It undercounts, and still finds too much variety in most windows."""
        values, places = read_roughly(table, string[start:])
        sampled = max(len(values) - _SAMPLE, 0)
        if len(set(values[sampled:].tolist())) <= self._most_symbols:
            return start
        # A 4-gram counts where it occurs last, and those that share a slot count once.
        slots = gram_hashes(values, GRAM) >> (64 - self._slot_bits)
        indices, last = np.arange(len(slots)), np.empty(1 << self._slot_bits, np.int32)
        last[slots] = indices
        distinct = (last.take(slots) == indices).nonzero()[0]
        if len(distinct) <= self._most_grams:
            return start
        return start + int(places[min(distinct[-self._most_grams - 1], sampled)])

    def _by_definition(self, table: Ids, string: str, start: int) -> int:
        """The earliest place at which a window can start and be a loop."""
        read = read_symbols(table, string, max(start - self._memory, 0))
        grams = read.grams(GRAM)
        by_symbols = _start_with_at_most(self._most_symbols, read.after(start).grams(1).last)
        by_grams = _start_with_at_most(self._most_grams, grams.last)
        by_new_grams = _start_with_at_most(self.tokens // TOKENS_PER_NEW_GRAM, grams.first)
        if self._in_thought:
            markup = describe(table, as_ids(string[start:])).has(MARKUP).nonzero()[0] + start + 1
            as_musing = max(
                _start_with_at_most(self.tokens // MUSING_TOKENS_PER_NEW_GRAM, grams.first),
                _start_with_at_most(self.tokens // MUSING_TOKENS_PER_MARKUP, markup),
            )
            by_new_grams = min(by_new_grams, as_musing)
        return min(by_symbols, max(by_grams, by_new_grams))


def _start_with_at_most(count: int, ends: Ids) -> int:
    """The first place that has at most so many of the `ends` after it."""
    return int(np.partition(ends, -count - 1)[-count - 1]) if len(ends) > count else 0
