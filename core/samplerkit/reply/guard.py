"""The loop guard: close a looping thought once, and end a reply that loops anywhere else."""

from enum import Enum, auto
from typing import NamedTuple

from samplerkit.arrays import Ids
from samplerkit.reply.loops import LOOK_EVERY, LoopDetector
from samplerkit.reply.parts import Part
from samplerkit.reply.reply import NEVER, Reply, Watcher
from samplerkit.reply.verdicts import GO_ON, LOOPED, End, Event, Verdict, Write


class GuardRules(NamedTuple):
    only_watches: bool
    loop_tokens: int
    loop_data_tokens: int
    has_grammar: bool
    ends_with_error: bool
    # The message and the end marker. Empty where a thought cannot be closed.
    closing: tuple[int, ...]
    # What the detector knows of each token's text. None without a tokenizer.
    symbols: Ids | None


class _State(Enum):
    MAY_CLOSE = auto()
    HAS_CLOSED = auto()
    # It has found a loop, and ends the reply as soon as `min_tokens` allows.
    ENDING = auto()


class Guard(Watcher):
    def __init__(self, rules: GuardRules, reply: Reply) -> None:
        self._rules, self._reply, self._state = rules, reply, _State.MAY_CLOSE
        self._start_at(0)

    def look(self, position: int) -> Verdict:
        reply, rules = self._reply, self._rules
        if self._state is _State.ENDING:
            return self._end(position)
        self.due = position + LOOK_EVERY
        if not self._detector.update(reply.tokens[self._start : position]):
            return GO_ON
        self._rule = "quick"
        closes = (
            self._state is _State.MAY_CLOSE
            and reply.part_at(position) is Part.THOUGHT
            and reply.has_room(position, rules.closing)
        )
        if rules.only_watches:
            self._record("would_close" if closes else "would_end", position)
            self.due = NEVER
            return GO_ON
        return Write(position, rules.closing) if closes else self._end(position)

    def written(self, verdict: Write) -> None:
        self._record("close", verdict.at)
        self._state = _State.HAS_CLOSED

    def skip_to(self, position: int) -> None:
        """The answer starts afresh, whoever has closed the thought."""
        if self.due != NEVER and self._state is not _State.ENDING:
            self._start_at(position)

    def not_written(self, verdict: Write) -> None:
        self._state, self.due = _State.ENDING, verdict.at

    def _start_at(self, position: int) -> None:
        self._start, self.due = position, position + LOOK_EVERY
        self._detector = LoopDetector(self._reply.prompt, self._rules.loop_tokens)

    def _end(self, position: int) -> Verdict:
        reply = self._reply
        if position < reply.min_tokens:
            self._state, self.due = _State.ENDING, reply.min_tokens
            return GO_ON
        self._record("end", position)
        self.due = NEVER
        return End(position, LOOPED, reply.part_at(position), self._rules.ends_with_error)

    def _record(self, action: str, position: int) -> None:
        part = self._reply.part_at(position).label
        self._reply.events.append(Event(action, "loop_guard", position, part, self._rule))
