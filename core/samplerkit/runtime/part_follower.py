"""The part of a history that may have changed in any way since it was last read."""

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.reply.parts import AFTER_PROMPT, END_TOKEN, PART, Part, word_of
from samplerkit.runtime.history import TokenBuffer

# So many of the newest tokens are read each time, since they may be drafts or be taken back.
_UNSETTLED = 64


class PartFollower:
    """Comparing tokens is far faster than reading them, so it goes on from where it has been."""

    def __init__(self) -> None:
        self._settled = TokenBuffer(np.int32)
        # The state after the settled tokens, which include the prompt.
        self._state: int | None = None

    def after(self, table: Ids, history: Ids, prompt_length: int) -> tuple[Part, int]:
        """The part, and in a thought the next token of its end marker; else -1."""
        from samplerkit.reply.parts_cpu import last_turn, read_state

        settled = self._settled
        if self._state is None or not settled.is_all_in(history):
            prompt = history[:prompt_length]
            state = read_state(table, 0, prompt[last_turn(table, prompt) :])
            self._state = word_of(table, state, AFTER_PROMPT)
            settled.write(0, prompt)
        if len(history) > settled.length + 2 * _UNSETTLED:
            new = history[settled.length : -_UNSETTLED]
            self._state = read_state(table, self._state, new)
            settled.write(settled.length, new)
        state = read_state(table, self._state, history[settled.length :])
        return Part(word_of(table, state, PART)), word_of(table, state, END_TOKEN)
