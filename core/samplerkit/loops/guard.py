"""What is to be done about a reply's loop: close its thinking block once, or else end it."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.loops.detector import LOOK_EVERY, LoopDetector, warm_up
from samplerkit.loops.ids import Tokens, packed

Action = Literal["close", "end"]

logger = logging.getLogger("samplerkit")
# Markers are searched for from the end, this many tokens at a time.
_BLOCK = 4096


class GuardRules(NamedTuple):
    """One request's settings, in tokens. Without markers, the three that follow are empty."""

    watch: bool
    loop_tokens: int
    thinking_start: tuple[int, ...]
    thinking_end: tuple[int, ...]
    # The message, and then the end marker.
    closing: tuple[int, ...]
    end_ids: tuple[int, ...]

    def table(self) -> Ids:
        lists = self[2:]
        return np.array([*self[:2], *map(len, lists), *sum(lists, ())], np.int32)

    @staticmethod
    def of(table: Ids | bytes) -> GuardRules:
        words = np.frombuffer(table, np.int32).tolist()
        spans = pairwise(accumulate(words[2:6], initial=6))
        return GuardRules(bool(words[0]), words[1], *(tuple(words[a:b]) for a, b in spans))


class LoopGuard:
    """Follows one reply, which may only grow. It needs no `look` before it has `due` tokens."""

    _detector: LoopDetector
    warm_up = staticmethod(warm_up)

    def __init__(self, table: Ids | bytes, prompt: Tokens, name: str = "a request") -> None:
        self.rules, self.prompt, self._name = GuardRules.of(table), prompt, name
        self.has_closed = False
        # What has been logged. None keeps it from logging.
        self.reported: set[str] | None = set()
        self._start_at(0)

    def look(self, generated: Tokens, room: int = sys.maxsize) -> Action | None:
        """`room` is how many tokens the engine could write into the reply itself."""
        if not self._detector.update(_From(generated, self._start) if self._start else generated):
            self.due = len(generated) + LOOK_EVERY - (len(generated) - self._start) % LOOK_EVERY
            return None
        if self.rules.watch:
            self.report("would act on")
            self.due = sys.maxsize
            return None
        fits = 0 < len(self.rules.closing) <= room and not self.has_closed
        return "close" if fits and self._is_thinking(generated) else "end"

    @property
    def found(self) -> int:
        """The number of generated tokens at which the present loop was found."""
        return self._start + (self._detector.found or 0)

    def closed_at(self, length: int) -> None:
        """The closing has been written, and the reply now has `length` tokens."""
        self.has_closed = True
        self._start_at(length)

    def report(self, deed: str) -> None:
        if self.reported is not None and deed not in self.reported:
            self.reported.add(deed)
            logger.warning("The loop guard %s %s after %d tokens", deed, self._name, self.found)

    def _start_at(self, length: int) -> None:
        self._start, self.due = length, length + LOOK_EVERY
        self._detector = LoopDetector(self.prompt, self.rules.loop_tokens)

    def _is_thinking(self, generated: Tokens) -> bool:
        """A chat template may have opened the block, but not before the end of the last turn."""
        rules = self.rules
        ends = [rules.thinking_end, *((token,) for token in rules.end_ids)]
        overlap = max(len(rules.thinking_start), len(rules.thinking_end)) - 1
        after = np.zeros(0, np.int64)
        for part in (generated, self.prompt):
            for stop in range(len(part), 0, -_BLOCK):
                block = np.frombuffer(packed(part[max(stop - _BLOCK, 0) : stop]), np.int64)
                after = np.concatenate([block, after[:overlap]])
                opened = _last_place(after, rules.thinking_start)
                closed = max(_last_place(after, marker) for marker in ends)
                if max(opened, closed) >= 0:
                    return opened > closed
        return False


@dataclass
class _From:
    """The tokens from `start` on, without a copy."""

    tokens: Tokens
    start: int

    def __len__(self) -> int:
        return len(self.tokens) - self.start

    def __getitem__(self, part: slice) -> Tokens:
        ids: Tokens = self.tokens[self.start + part.start : self.start + part.stop]
        return ids


def _last_place(ids: Ids, marker: Sequence[int]) -> int:
    places = np.flatnonzero(ids[: max(len(ids) - len(marker) + 1, 0)] == marker[0])
    for offset, token in enumerate(marker):
        places = places[ids[places + offset] == token]
    return int(places.max(initial=-1))
