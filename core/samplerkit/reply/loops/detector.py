"""The loop guard's verdict on a growing reply.

A token is new if the 8 tokens that end with it have not occurred together before in the reply.
The stretch is all that has come since the last new token. The reply is in a loop when the stretch
has at least `loop_tokens` tokens, and three for each distinct 8-gram that ends in it, and does not
stand as a whole in the prompt.
"""

import numpy as np

from samplerkit.reply.loops.compiled import kernels
from samplerkit.reply.loops.ids import Tokens, packed
from samplerkit.reply.loops.prompt_search import PromptSearch

LOOP_TOKENS = 384
LOOK_EVERY = 32
GRAM = 8
TOKENS_PER_GRAM = 3

_WINDOW = LOOK_EVERY + GRAM - 1
# This empties an outgrown table long before its successor is outgrown too.
_SLOTS_MOVED_PER_LOOK = 16 * LOOK_EVERY
_NO_TABLE = np.zeros(0, np.int64)


class LoopDetector:
    """Follows one reply, which may only grow. `prompt` is held by reference.

    `found` is the number of generated tokens at which the reply was first in a loop, or None.
    """

    __slots__ = ("_due", "_moved", "_old", "_prompt", "_stretch", "_table", "found", "loop_tokens")

    def __init__(self, prompt: Tokens = (), loop_tokens: int = LOOP_TOKENS) -> None:
        if loop_tokens < 1:
            raise ValueError(f"loop_tokens should be at least 1; got {loop_tokens}")
        self.loop_tokens = loop_tokens
        self.found: int | None = None
        self._prompt = PromptSearch(prompt)
        self._due = LOOK_EVERY
        self._table = self._old = _NO_TABLE
        self._moved = 0
        # Its length, its distinct 8-grams, and its serial number.
        self._stretch = (0, 0, 1)

    def update(self, generated: Tokens) -> bool:
        """Whether a loop has been found in `generated`, the whole reply so far."""
        while len(generated) >= self._due and self.found is None:
            if self._in_loop(generated, self._due):
                self.found = self._due
                self._table = self._old = _NO_TABLE
            self._due += LOOK_EVERY
        return self.found is not None

    def _in_loop(self, generated: Tokens, end: int) -> bool:
        ids = packed(generated[end - _WINDOW if end > _WINDOW else 0 : end])
        if 4 * end > 3 * len(self._table):
            # From half to three quarters full: 27 bytes a token while both tables are held.
            self._old, self._table, self._moved = self._table, np.zeros(2 * end, np.int64), 0
        if self._old is not _NO_TABLE:
            self._move_some_slots()
        self._stretch = kernels().extend_stretch(ids, GRAM, self._table, self._old, *self._stretch)
        length, distinct, _ = self._stretch
        return (
            length >= self.loop_tokens
            and length >= TOKENS_PER_GRAM * distinct
            and not self._prompt.holds(generated, end - length, end)
        )

    def _move_some_slots(self) -> None:
        """Moving them all at once would hold up a long reply's whole batch."""
        start, self._moved = self._moved, self._moved + _SLOTS_MOVED_PER_LOOK
        kernels().move_slots(self._old, start, self._moved, self._table)
        if self._moved >= len(self._old):
            self._old = _NO_TABLE


def find_loop(generated: Tokens, prompt: Tokens = (), loop_tokens: int = LOOP_TOKENS) -> int | None:
    """The number of generated tokens after which the loop guard would act, or None."""
    detector = LoopDetector(prompt, loop_tokens)
    detector.update(generated)
    return detector.found


def warm_up() -> None:
    """Compile or load the kernels, and run each once, so that no request waits for them."""
    find_loop([0] * 2 * LOOP_TOKENS, [1] * 2 * LOOP_TOKENS)
