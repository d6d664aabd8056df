"""The loop guard through `apply`, where all it can do is leave the engine only certain tokens."""

import sys
import zlib

import numpy as np

from samplerkit.arrays import History, Ids
from samplerkit.loops import LOOK_EVERY
from samplerkit.loops.guard import Action, GuardRules, LoopGuard
from samplerkit.runtime.history import HistoryReader


class ForcingGuard:
    """Its verdict is a function of the history, which may be rewound or edited between calls."""

    def __init__(self, table: Ids, prompt_length: int, quiet: bool = False) -> None:
        self.rules = GuardRules.of(table)
        self._table, self._prompt_length = table, prompt_length
        self._reader = HistoryReader()
        self._guard: LoopGuard | None = None
        self._action: Action | None = None
        # The length and checksum of the history that `_guard` has read.
        self._read = (0, 0)
        # Shared with each new `_guard`, so that a rewind does not log a deed again.
        self._reported: set[str] | None = None if quiet else set()

    def forced(self, history: History) -> tuple[int, ...] | None:
        """The tokens of which the next must be one. Between looks it does not touch the history."""
        guard, length = self._guard, len(history) - self._prompt_length
        is_ahead = len(history) > self._read[0] and self._action is None
        if length <= 0 or (guard is not None and is_ahead and length < guard.due):
            return None
        ids = self._reader.read(history)
        if guard is None or zlib.crc32(ids[: self._read[0]].data) != self._read[1]:
            prompt = ids[: self._prompt_length].copy()
            guard = self._guard = LoopGuard(self._table, prompt)
            guard.reported, self._action = self._reported, None
        forced = self._follow(guard, ids[self._prompt_length :])
        read = self._prompt_length + (guard.found if self._action else length)
        self._read = (read, zlib.crc32(ids[:read].data))
        return forced

    def _follow(self, guard: LoopGuard, generated: Ids) -> tuple[int, ...] | None:
        closing, end_ids = self.rules.closing, self.rules.end_ids
        while self._action is not None or guard.due <= len(generated):
            if self._action is None:
                # Some engines go on calling for a row that has finished, and pad it.
                if np.isin(generated[guard.due - LOOK_EVERY : guard.due], end_ids).any():
                    guard.due = sys.maxsize
                    return None
                self._action = guard.look(generated[: guard.due])
                continue
            written = tuple(generated[guard.found : guard.found + len(closing)].tolist())
            if self._action == "end" or written != closing[: len(written)]:
                guard.report("ended")
                return end_ids
            if len(written) < len(closing):
                guard.report("closed the thinking of")
                return (closing[len(written)],)
            guard.closed_at(guard.found + len(closing))
            self._action = None
        return None
