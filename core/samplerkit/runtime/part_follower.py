"""The part of a history that may have changed in any way since it was last read."""

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.reply.parts import END_TOKEN, PART, Part, PartReader, state_after, word_of
from samplerkit.runtime.history import TokenBuffer

# So many of the newest tokens are read each time, since they may be drafts or be taken back.
_UNSETTLED = 32


class PartFollower:
    """Comparing tokens is far faster than reading them, so it goes on from where it has been."""

    def __init__(self) -> None:
        self._settled = TokenBuffer(np.int32)
        # The state after the settled tokens, which include the prompt.
        self._state: int | None = None

    def after(self, table: Ids, history: Ids, prompt_length: int) -> tuple[Part, int]:
        """The part, and in a thought the next token of its end marker; else -1."""
        settled = self._settled
        if self._state is None or not settled.is_all_in(history):
            prompt = history[:prompt_length]
            self._state = PartReader(table, prompt.tolist()).state
            settled.write(0, prompt)
        if len(history) > settled.length + 2 * _UNSETTLED:
            new = history[settled.length : -_UNSETTLED]
            self._state = state_after(table, self._state, new.tolist())
            settled.write(settled.length, new)
        state = state_after(table, self._state, history[settled.length :].tolist())
        return Part(word_of(table, state, PART)), word_of(table, state, END_TOKEN)
