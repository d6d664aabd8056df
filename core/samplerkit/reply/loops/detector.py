"""The loop guard's verdict on a growing reply: quick in thoughts and prose, patient with data.

`stretch.py` has the quick rule and `window.py` the patient one. This says which holds where.
"""

from collections.abc import Callable
from typing import NamedTuple

from samplerkit.arrays import Ids
from samplerkit.reply.loops.ids import Tokens, as_ids, as_string
from samplerkit.reply.loops.prompt import Prompt
from samplerkit.reply.loops.prose import is_prose
from samplerkit.reply.loops.stretch import Stretch
from samplerkit.reply.loops.window import Window
from samplerkit.reply.parts import Part
from samplerkit.text.symbols import Described, describe

LOOK_EVERY = 32
# A long window is looked at only about so many times in its length.
LOOKS_PER_WINDOW = 32
# Whatever the prompt allows, after so many tokens the reply may be repeating something else.
LONGEST_WAIT = 4096

# The part that a reply is in after so many tokens.
PartAt = Callable[[int], Part]


class Loop(NamedTuple):
    # "quick" or "patient".
    rule: str
    # How many of the reply's last tokens repeat.
    tokens: int


class Detector:
    """Follows one reply, which may only grow. `prompt` is held by reference.

    The rules are judged at every 32nd token. `due` is the next of those at which one can hold.
    `table` is that of `text/symbols.py`. Without it there is only the quick rule, for any text.
    """

    def __init__(
        self,
        prompt: Tokens,
        part_at: PartAt,
        table: Ids | None,
        loop_tokens: int,
        loop_data_tokens: int,
        has_grammar: bool = False,
    ) -> None:
        self._prompt, self._table = Prompt(prompt, table), table
        self._part_at, self._has_grammar = part_at, has_grammar
        self._data_tokens = max(loop_data_tokens, loop_tokens)
        self._loop_tokens = self._data_tokens if has_grammar and table is None else loop_tokens
        self._has_thought = self._has_left_thought = False
        self._start_at(0)

    def after_thought(self, position: int) -> None:
        """Forget the reply up to there, since an answer may well repeat its draft."""
        self._has_left_thought = True
        self._start_at(position)

    def _start_at(self, position: int) -> None:
        self._start, self.due = position, position + _round_up(self._loop_tokens, LOOK_EVERY)
        # The reply from there on. The places below are in this string.
        self._string, self._stretch = "", Stretch()
        self._data = Window(self._data_tokens, in_thought=False)
        thought_tokens = max(self._data_tokens // 2, self._loop_tokens)
        self._thought = Window(thought_tokens, in_thought=True)
        self._thought_start = 0
        # The start of the last stretch that was left to the patient rule.
        self._data_start = -1
        # Up to there, the prompt accounts for the repetition.
        self._allowed_until = 0

    def look(self, tokens: Tokens) -> Loop | None:
        """The verdict after the first `due` of these. Then `due` moves on."""
        position = self.due
        part = self._part_at(position)
        for earlier in range(self._start + len(self._string), position, LOOK_EVERY):
            self._note_part(earlier + LOOK_EVERY)
        self._append(tokens[self._start + len(self._string) : position])
        self._stretch.follow(self._string)
        loop = (
            self._by_stretch(part) or self._by_window(self._thought) or self._by_window(self._data)
        )
        self.due = self._start + _round_up(self._first_chance(), LOOK_EVERY)
        return loop

    def _append(self, tokens: Tokens) -> None:
        # Python extends a string in place if only a local name refers to it, and else copies it.
        string, self._string = self._string, ""
        string += as_string(tokens)
        self._string = string

    def _note_part(self, position: int) -> None:
        place = position - self._start
        if self._part_at(position) is Part.THOUGHT:
            self._has_thought = True
            # Short thoughts may be part of a loop around them. A long one is judged by itself.
            if place - self._thought_start >= self._thought.tokens:
                self._data.start_after(place)
        elif self._has_thought and not self._has_left_thought:
            self.after_thought(position)
        else:
            self._thought_start = place
            self._thought.start_after(place)

    def _first_chance(self) -> int:
        """No rule can hold while the string is shorter, whatever tokens follow."""
        stretch, length = self._stretch, len(self._string)
        if stretch.start == self._data_start:
            by_this_stretch = max(stretch.start + self._data_tokens, self._allowed_until)
        else:
            by_this_stretch = stretch.start + max(self._loop_tokens, stretch.least_length)
        chances = [by_this_stretch, length + self._loop_tokens]
        if self._table is not None:
            chances += [self._first_chance_of(self._thought), self._first_chance_of(self._data)]
        return max(min(chances), length + 1)

    def _first_chance_of(self, window: Window) -> int:
        step = LOOK_EVERY * max(window.tokens // (LOOK_EVERY * LOOKS_PER_WINDOW), 1)
        return _round_up(max(window.first_chance, self._allowed_until, len(self._string)), step)

    def _by_stretch(self, part: Part) -> Loop | None:
        stretch, string = self._stretch, self._string
        if len(stretch) < self._loop_tokens:
            return None
        if stretch.start != self._data_start:
            if not stretch.goes_round(string):
                return None
            if self._table is None or part is Part.THOUGHT:
                is_copy = stretch.stands_in(self._prompt.string, string)
                return None if is_copy else Loop("quick", len(stretch))
            if part is Part.ANSWER and not self._has_grammar and self._is_looping_prose():
                return Loop("quick", len(stretch))
            self._data_start = stretch.start
        # This finds a period that is too long to go round three times in a window.
        if len(stretch) >= self._data_tokens and stretch.goes_round(string):
            return self._unless_allowed(len(stretch))
        return None

    def _is_looping_prose(self) -> bool:
        text = self._text_from(self._stretch.start)
        return is_prose(text) and not self._prompt.may_ask_for(text)

    def _by_window(self, window: Window) -> Loop | None:
        if self._table is None or len(self._string) < self._first_chance_of(window):
            return None
        is_loop = window.is_loop(self._table, self._string)
        return self._unless_allowed(window.tokens) if is_loop else None

    def _unless_allowed(self, repeated: int) -> Loop | None:
        if len(self._string) < self._allowed_until:
            return None
        allowance = self._prompt.allowance(self._text_from(0), repeated)
        if allowance <= 0:
            return Loop("patient", repeated)
        self._allowed_until = len(self._string) + min(allowance, LONGEST_WAIT)
        return None

    def _text_from(self, place: int) -> Described:
        assert self._table is not None
        return describe(self._table, as_ids(self._string[place:]))


def _round_up(number: int, step: int) -> int:
    return number + -number % step
