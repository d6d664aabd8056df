"""A reply as the patient rule reads it: without white space, and with numbers for digits."""

from typing import NamedTuple

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.reply.loops.grams import Occurrences, gram_hashes, has_occurred, occurrences
from samplerkit.reply.loops.ids import as_ids
from samplerkit.text import symbols
from samplerkit.text.symbols import describe

# A number counts on if it is one more than one of so many before it, unless it has occurred so
# often: a count that keeps starting again, as in a table's rows, is not running away.
RECENT_NUMBERS = OFTEN = 8
# Longer runs of digits are several numbers, so that the digits of pi do not make one symbol.
NUMBER_TOKENS = 6

# Tokens' symbols are ids. This stands for any number that counts on, and those below for the rest.
_COUNTING = -1
_POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.int64)


class Symbols(NamedTuple):
    values: Ids
    # For each, the length of the text up to its first token.
    ends: Ids

    def after(self, position: int) -> "Symbols":
        first = self.ends.searchsorted(position, "right")
        return Symbols(self.values[first:], self.ends[first:])

    def grams(self, size: int) -> Occurrences:
        """Where in the text each distinct run of so many ends."""
        found, ends = occurrences(gram_hashes(self.values, size)), self.ends[size - 1 :]
        return Occurrences(ends[found.first], ends[found.last])


def read_symbols(table: Ids, string: str, start: int) -> Symbols:
    """Those of a string of ids, from `start` on. `table` is that of `text/symbols.py`."""
    text = describe(table, as_ids(string[start:]))
    values, is_symbol = text.symbols.astype(np.int64), ~text.has(symbols.BLANK)
    if len(digits := np.flatnonzero(text.has(symbols.DIGITS))):
        firsts, numbers = _numbers(digits, values[digits], text.traits[digits])
        counts_on = np.zeros(len(numbers), bool)
        for back in range(1, RECENT_NUMBERS + 1):
            counts_on[back:] |= numbers[back:] == numbers[:-back] + 1
        counts_on &= ~has_occurred(gram_hashes(numbers, 1), OFTEN)
        values[firsts] = np.where(counts_on, _COUNTING, _COUNTING - 1 - numbers)
        is_symbol[digits] = False
        # A number at the very end may not be whole yet.
        is_symbol[firsts[:-1] if digits[-1] == len(values) - 1 else firsts] = True
    places = np.flatnonzero(is_symbol)
    return Symbols(values[places], places + (start + 1))


def read_roughly(table: Ids, string: str) -> tuple[Ids, Ids]:
    """Symbols with all numbers alike, which takes half the time; and the place of each."""
    text = describe(table, as_ids(string))
    is_digits, is_symbol = text.has(symbols.DIGITS), ~text.has(symbols.BLANK)
    is_symbol[1:] &= ~(is_digits[:-1] & is_digits[1:]) | text.has(symbols.AFTER_SPACE)[1:]
    text.symbols[is_digits] = _COUNTING
    places = is_symbol.nonzero()[0]
    return text.symbols.take(places), places


def _numbers(places: Ids, values: Ids, traits: Ids) -> tuple[Ids, Ids]:
    """From the tokens that are digits: the place of each number's first one, and its value."""
    indices = np.arange(len(places))
    begins_run = (traits & symbols.AFTER_SPACE) != 0
    begins_run[1:] |= places[1:] != places[:-1] + 1
    in_run = indices - np.maximum.accumulate(indices * begins_run)
    firsts = np.flatnonzero(in_run % NUMBER_TOKENS == 0)
    lengths = np.diff(firsts, append=len(places))
    digits_so_far = np.cumsum(traits >> symbols.WIDTH_SHIFT)
    digits_after = np.repeat(digits_so_far[firsts + lengths - 1], lengths) - digits_so_far
    terms = values * _POWERS_OF_TEN.take(digits_after, mode="clip")
    return places[firsts], np.add.reduceat(terms, firsts)
