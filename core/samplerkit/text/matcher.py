"""Finding banned phrases in a reply as it grows, for an engine that can take tokens back."""

import codecs
from array import array
from bisect import bisect_left
from typing import NamedTuple

from samplerkit.arrays import Ids
from samplerkit.text.automaton import Automaton, automaton_table
from samplerkit.text.cache import is_cached
from samplerkit.text.folded import UNFOLDED, folded
from samplerkit.text.folding import BREAK, Match, fold
from samplerkit.text.vocabulary import Vocabulary

_UNFOLDED = ord(UNFOLDED)


def matcher_tables(
    vocabulary: Vocabulary, phrases: tuple[str, ...], match: Match
) -> tuple[Ids, ...]:
    """For `PhraseMatcher`: one that depends only on the vocabulary, and one only on the list."""
    return folded(vocabulary).texts, automaton_table(phrases, match)


def has_matcher_tables(phrases: tuple[str, ...], match: Match) -> bool:
    """Whether `matcher_tables` would be quick, once the vocabulary has been folded."""
    return is_cached(automaton_table, phrases, match)


class _Unfinished(NamedTuple):
    """The bytes so far of a split character, and the position of the token with the first."""

    data: bytes
    position: int


class PhraseMatcher:
    """Follows one reply. Its counts are of tokens, backwards, and the newest token counts as 1.

    `matched` reaches to the earliest start of a match that the newest token has completed, or is 0.
    `begun` reaches to the earliest start of such a match, of one that later tokens may complete,
    or of a character that is unfinished.
    """

    def __init__(self, token_texts: Ids, automaton: Ids) -> None:
        self._token_count = int(token_texts[0])
        self._text_starts, self._texts = token_texts.data[1:], token_texts.data.cast("B")
        self._automaton = Automaton.of(automaton)
        # For each byte of the folded reply, the position of the token in which its character began.
        self._positions = array("i")
        # At the start and after each token: the state, the folded reply's size, and a character.
        self._states, self._sizes = array("i", [0]), array("i", [0])
        self._unfinished: list[_Unfinished | None] = [None]
        self.begun = self.matched = 0
        # A reply starts a word.
        self._states[0], _ = self._walk(BREAK)

    def read(self, token: int) -> None:
        """The reply's next token. A special one, or an id that is no token, is skipped."""
        if not 0 <= token < self._token_count:
            return self.skip()
        text = self._texts[self._text_starts[token] : self._text_starts[token + 1]]
        if text[0] == _UNFOLDED:
            self._read_part_of_a_character(bytes(text[1:]))
        elif self._unfinished[-1]:
            self._add(BREAK + text)
        else:
            self._add(text)

    def skip(self) -> None:
        """The next token is exempt. It ends a word, and no match reaches across it."""
        self._add(BREAK)

    def rewind(self, length: int) -> None:
        """Keep only the reply's first `length` tokens. `matched` becomes 0."""
        if not 0 <= length < len(self._states):
            raise ValueError(f"cannot rewind {len(self._states) - 1} tokens to {length}")
        del self._states[length + 1 :], self._sizes[length + 1 :], self._unfinished[length + 1 :]
        del self._positions[self._sizes[-1] :]
        self._count(0)

    def matched_at_end(self) -> int:
        """What `matched` would be if the text ended here, and with it a word."""
        _, start = self._walk(BREAK)
        if start is None:
            return self.matched
        return max(self.matched, len(self._states) - 1 - self._positions[start])

    def _read_part_of_a_character(self, data: bytes) -> None:
        position, earlier = len(self._states) - 1, self._unfinished[-1]
        first_position = position
        if earlier:
            data, first_position = earlier.data + data, earlier.position
        characters, used = codecs.utf_8_decode(data, "surrogateescape")
        first = fold(characters[:1])
        self._positions.fromlist([first_position] * len(first))
        left = data[used:]
        unfinished = _Unfinished(left, position if used else first_position) if left else None
        self._add(first + fold(characters[1:]), unfinished)

    def _add(self, text: bytes | memoryview, unfinished: _Unfinished | None = None) -> None:
        positions, length = self._positions, len(self._states)
        state, start = self._walk(text)
        size = self._sizes[-1] + len(text)
        # Those of a character that began in an earlier token are there already.
        positions.fromlist([length - 1] * (size - len(positions)))
        self._states.append(state)
        self._sizes.append(size)
        self._unfinished.append(unfinished)
        self._count(0 if start is None else length - positions[start])

    def _count(self, matched: int) -> None:
        length = len(self._states) - 1
        self.begun = self.matched = matched
        if begun_bytes := self._automaton.begun[self._states[-1]]:
            self.begun = max(matched, length - self._positions[-begun_bytes])
        elif unfinished := self._unfinished[-1]:
            self.begun = max(matched, length - unfinished.position)

    def _walk(self, text: bytes | memoryview) -> tuple[int, int | None]:
        """The state after this text, and the byte where the earliest match ending in it starts."""
        steps, children, fallbacks, _, matched, labels = self._automaton
        state, size, dense = self._states[-1], self._sizes[-1], len(steps) >> 8
        start = None
        for byte in text:
            while state >= dense:
                end = children[state + 1]
                child = bisect_left(labels, byte, children[state], end)
                if child < end and labels[child] == byte:
                    state = child
                    break
                state = fallbacks[state]
            else:
                state = steps[state << 8 | byte]
            size += 1
            if matched[state] and (start is None or size - matched[state] < start):
                start = size - matched[state]
        return state, start
