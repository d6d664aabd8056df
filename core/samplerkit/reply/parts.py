"""Which part a reply is in: its thought, its answer or a tool call.

The markers are compiled into an automaton (`automaton.py`), as one int32 array that any kernel
can read. The part in which a token is drawn is that of the state after all tokens before it.

The header has these words. Those in the plural are where a part of the array starts.

    TOKEN_COUNT  ids from here up, and negative ones, have the class TEXT
    CLASS_COUNT  tokens that move every state alike share a class
    CLASSES      the class of each token
    TURN_FLAGS   for each class, 1 if its tokens begin a turn of the prompt
    MOVES        at [state * CLASS_COUNT + class]: twice the next state, plus 1 if the token
                 carries on a marker of several tokens that had begun
    STATES       for each state, STATE_WIDTH words

A history is read from state 0, or from there at any token of the prompt that begins a turn. At
the prompt's end, the state becomes its AFTER_PROMPT.
"""

import threading
from bisect import bisect_right
from copy import copy
from enum import IntEnum
from typing import Any

from cachetools import LRUCache, cached

from samplerkit.arrays import Ids

TOKEN_COUNT, CLASS_COUNT, CLASSES, TURN_FLAGS, MOVES, STATES, HEADER_WIDTH = range(7)
# IN_MARKER: 1 if a marker of several tokens may have begun. MAY_THINK: 0 if no thought can follow.
# AWAITS_ANSWER: 1 in a thought, and until there is answer text or a call.
# END_TOKEN: in a thought, the token that brings its end marker one token nearer; else -1.
PART, AFTER_PROMPT, IN_MARKER, MAY_THINK, AWAITS_ANSWER, END_TOKEN, STATE_WIDTH = range(7)
TEXT = 0
_CHUNK = 128


class Part(IntEnum):
    ANSWER = 0
    THOUGHT = 1
    TOOL_CALL = 2

    @property
    def label(self) -> str:
        return self.name.lower()


def last_turn(table: Any, prompt: Any) -> int:
    """Where the prompt's last turn starts."""
    count, classes, flags = table[TOKEN_COUNT], table[CLASSES], table[TURN_FLAGS]
    for at in range(len(prompt) - 1, 0, -1):
        if 0 <= prompt[at] < count and table[flags + table[classes + prompt[at]]]:
            return at
    return 0


def read_part(table: Any, state: int, tokens: Any, start: int, end: int) -> tuple[int, int]:
    """Reads until the part changes, or to `end`. Returns the position and the state then."""
    count, classes, width = table[TOKEN_COUNT], table[CLASSES], table[CLASS_COUNT]
    moves, parts = table[MOVES], table[STATES] + PART
    for at in range(start, end):
        token = tokens[at]
        kind = table[classes + token] if 0 <= token < count else TEXT
        following = table[moves + state * width + kind] >> 1
        if following != state:
            if table[parts + following * STATE_WIDTH] != table[parts + state * STATE_WIDTH]:
                return at + 1, following
            state = following
    return end, state


class _Skimmer:
    """Calls the two functions above only where a set, which is ten times faster, finds a need."""

    def __init__(self, table: Ids) -> None:
        self._table, self.words = table, table.data
        self._classes = table[table[CLASSES] :][: table[TOKEN_COUNT]]
        self._turn_starts = self._tokens_of(table[table[TURN_FLAGS] :][: table[CLASS_COUNT]] != 0)
        self._moving: dict[int, frozenset[int] | None] = {}

    def last_turn(self, prompt: Any) -> int:
        for end in range(len(prompt), 0, -_CHUNK):
            # Chunks overlap, since a turn at the very start of one counts as none.
            chunk = prompt[(start := max(end - _CHUNK - 1, 0)) : end]
            if not self._turn_starts.isdisjoint(chunk) and (at := last_turn(self.words, chunk)):
                return start + at
        return 0

    def read_part(self, state: int, tokens: Any, start: int, end: int) -> tuple[int, int]:
        """It may stop early."""
        end = min(end, start + _CHUNK)
        if state not in self._moving:
            width = self.words[CLASS_COUNT]
            moves = self._table[self.words[MOVES] + state * width :][:width] >> 1 != state
            self._moving[state] = None if moves[TEXT] else self._tokens_of(moves)
        if (moving := self._moving[state]) is not None and moving.isdisjoint(tokens[start:end]):
            return end, state
        return read_part(self.words, state, tokens, start, end)

    def _tokens_of(self, chosen_classes: Any) -> frozenset[int]:
        return frozenset(chosen_classes[self._classes].nonzero()[0].tolist())


# A skimmer keeps its table, so no other can get that id.
_skimmer_of = cached(LRUCache[int, _Skimmer](16), id, threading.Lock())(_Skimmer)


class PartReader:
    """Follows one reply, which may only grow. Positions count generated tokens."""

    def __init__(self, table: Ids, prompt: Any) -> None:
        self._skimmer = _skimmer_of(table)
        self.state = state_after(table, 0, prompt, self._skimmer.last_turn(prompt))
        self.state = self._word(AFTER_PROMPT)
        self.position = 0
        # Where each stretch of one part starts, that part, and the tokens of thought before it.
        self._starts, self._parts, self._thought_before = [0], [Part(self._word(PART))], [0]

    def read(self, tokens: Any, end: int) -> Part:
        """The part after `end` tokens of the reply."""
        while self.position < end:
            self.position, self.state = self._skimmer.read_part(
                self.state, tokens, self.position, end
            )
            if (part := self._word(PART)) != self._parts[-1]:
                self._thought_before.append(self.thought_tokens)
                self._starts.append(self.position)
                self._parts.append(Part(part))
        return self._parts[-1 if end == self.position else self._stretch_at(end)]

    def fork(self) -> "PartReader":
        """A reader that goes on from here by itself."""
        other = copy(self)
        other._starts, other._parts = self._starts.copy(), self._parts.copy()
        other._thought_before = self._thought_before.copy()
        return other

    def span_at(self, position: int) -> tuple[int, int]:
        """The first and the end position of the part there, as far as it has been read."""
        number = self._stretch_at(position)
        return self._starts[number], [*self._starts[number + 1 : number + 2], self.position][0]

    @property
    def thought_tokens(self) -> int:
        """In all of the reply's thoughts."""
        is_thinking = self._parts[-1] is Part.THOUGHT
        return self._thought_before[-1] + (self.position - self._starts[-1] if is_thinking else 0)

    @property
    def is_in_marker(self) -> bool:
        return bool(self._word(IN_MARKER))

    @property
    def may_think(self) -> bool:
        return bool(self._word(MAY_THINK))

    @property
    def awaits_answer(self) -> bool:
        return bool(self._word(AWAITS_ANSWER))

    @property
    def end_token(self) -> int:
        return self._word(END_TOKEN)

    def _stretch_at(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1

    def _word(self, word: int) -> int:
        return word_of(self._skimmer.words, self.state, word)


def state_after(table: Ids, state: int, tokens: Any, start: int = 0) -> int:
    skimmer = _skimmer_of(table)
    while start < len(tokens):
        start, state = skimmer.read_part(state, tokens, start, len(tokens))
    return state


def word_of(table: Any, state: int, word: int) -> int:
    return int(table[table[STATES] + state * STATE_WIDTH + word])


def has_spelt_markers(table: Ids) -> bool:
    """Whether any marker has several tokens."""
    return bool(table[table[STATES] + IN_MARKER :: STATE_WIDTH].any())


def move(table: Any, state: int, token: int) -> tuple[int, bool]:
    """The state after the token, and whether it carries on a marker that had begun."""
    kind = table[table[CLASSES] + token] if 0 <= token < table[TOKEN_COUNT] else TEXT
    word = table[table[MOVES] + state * table[CLASS_COUNT] + kind]
    return word >> 1, bool(word & 1)
