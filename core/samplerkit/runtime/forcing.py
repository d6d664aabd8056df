"""The watchers' verdicts through the logits, by leaving an engine only certain tokens to draw."""

from __future__ import annotations

import logging
from enum import Enum, auto
from typing import Any

import numpy as np

from samplerkit.arrays import History, Ids
from samplerkit.reply.events import log_event
from samplerkit.reply.loops.detector import LOOK_EVERY
from samplerkit.reply.verdicts import GO_ON, End, Event, Verdict, Write
from samplerkit.reply.watch import Watch, WatchRules
from samplerkit.runtime.history import HistoryReader, TokenBuffer

logger = logging.getLogger("samplerkit")


class _State(Enum):
    FOLLOWING = auto()
    # The reply is taking a verdict's tokens, one at each step.
    WRITING = auto()
    ENDING = auto()
    # It has an end id. Some engines go on calling for such a row, and pad it.
    FINISHED = auto()


class ForcingWatch:
    """Its verdict is a function of the history, which may be rewound or edited between calls."""

    def __init__(
        self,
        rules: WatchRules,
        end_ids: tuple[int, ...],
        prompt_length: int,
        max_tokens: int | None,
        logs: bool = True,
    ) -> None:
        self._rules, self._end_ids, self._logs = rules, end_ids, logs
        self._prompt_length, self._max_tokens = prompt_length, max_tokens
        self._reader = HistoryReader()
        # The history as far as the watch has read it.
        self._read = TokenBuffer()
        self._watch: Watch | None = None
        self._state = _State.FOLLOWING
        self._verdict: Verdict = GO_ON
        # A rewind must not log the same deed again.
        self._logged: set[tuple[str, str]] = set()

    def verdict(self, history: History) -> Verdict:
        """`End`, `GO_ON`, or a `Write` with those of its tokens that are still to come."""
        length = len(history) - self._prompt_length
        if length < 0 or self._can_wait(history, length):
            return GO_ON
        ids = self._reader.read(history)
        if self._watch is None or not self._read.is_all_in(ids):
            prompt: Any = self._read.write(0, ids[: self._prompt_length]).copy()
            self._watch = Watch(self._rules, prompt, self._max_tokens)
            self._state = _State.FOLLOWING
        verdict = self._follow(self._watch, ids)
        self._log(self._watch.take_events())
        return verdict

    def _can_wait(self, history: History, length: int) -> bool:
        """Reading a history that is on a GPU waits for the GPU, so it is done only for a look.

        Beams swap their histories, so what is due for this one may not be for the next. Hence a
        read at each length at which the guard could act, and with a budget at each one on a CPU.
        """
        if self._watch is None or self._state is not _State.FOLLOWING:
            return False
        if self._rules.budget is not None and getattr(history, "is_cpu", True):
            return False
        if length % LOOK_EVERY == 0:
            return False
        return len(history) > self._read.length and length < self._watch.due

    def _follow(self, watch: Watch, ids: Ids) -> Verdict:
        generated = ids[self._prompt_length :]
        while True:
            verdict = self._verdict
            if self._state is _State.ENDING:
                return verdict
            if self._state is _State.WRITING:
                assert isinstance(verdict, Write)
                came = tuple(generated[verdict.at : verdict.at + len(verdict.tokens)].tolist())
                if came == verdict.tokens[: len(came)] and len(came) < len(verdict.tokens):
                    return Write(len(generated), verdict.tokens[len(came) :])
                self._read_up_to(ids, verdict.at + len(came))
                (watch.written if came == verdict.tokens else watch.not_written)(verdict)
                self._state = _State.FOLLOWING
            elif self._state is _State.FINISHED or watch.due > len(generated):
                return GO_ON
            elif self._read_up_to(ids, watch.due):
                self._state = _State.FINISHED
            else:
                tokens: Any = generated[: watch.due]
                self._verdict = watch.look(tokens)
                if self._verdict is not GO_ON:
                    self._state = _State.ENDING if type(self._verdict) is End else _State.WRITING

    def _read_up_to(self, ids: Ids, position: int) -> bool:
        """Returns whether there is an end id among the new tokens."""
        new = ids[self._read.length : self._prompt_length + position]
        self._read.write(self._read.length, new)
        return bool(np.isin(new, self._end_ids).any())

    def _log(self, events: list[Event]) -> None:
        for event in events:
            if self._logs and (event.action, event.cause) not in self._logged:
                self._logged.add((event.action, event.cause))
                log_event(logger, "a request", event)
