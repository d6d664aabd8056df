"""The loop guard: close a looping thought once, and end a reply that loops anywhere else."""

from enum import Enum, auto
from typing import NamedTuple

from samplerkit.arrays import Ids
from samplerkit.reply.loops import Detector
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
    # The table of `text/symbols.py`. None without a tokenizer, which leaves only the quick rule.
    symbols: Ids | None


class _State(Enum):
    MAY_CLOSE = auto()
    HAS_CLOSED = auto()
    # It has found a loop, and ends the reply as soon as `min_tokens` allows.
    ENDING = auto()


class Guard(Watcher):
    def __init__(self, rules: GuardRules, reply: Reply) -> None:
        self._rules, self._reply, self._state = rules, reply, _State.MAY_CLOSE
        thresholds = rules.loop_tokens, rules.loop_data_tokens
        # The prompt may have opened a thought in which the grammar has the model write data.
        is_all_data = rules.has_grammar and not rules.closing
        part_at = (lambda _: Part.ANSWER) if is_all_data else reply.part_at
        self._detector = Detector(
            reply.prompt, part_at, rules.symbols, *thresholds, rules.has_grammar
        )
        self.due = self._detector.due

    def look(self, position: int) -> Verdict:
        reply, rules = self._reply, self._rules
        if self._state is _State.ENDING:
            return self._end(position)
        loop = self._detector.look(reply.tokens)
        self.due = self._detector.due
        if loop is None:
            return GO_ON
        self._rule, self._loop_start = loop.rule, position - loop.tokens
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
            self._detector.after_thought(position)
            self.due = self._detector.due

    def not_written(self, verdict: Write) -> None:
        self._state, self.due = _State.ENDING, verdict.at

    def _end(self, position: int) -> Verdict:
        reply = self._reply
        if position < reply.min_tokens:
            self._state, self.due = _State.ENDING, reply.min_tokens
            return GO_ON
        self._record("end", position)
        self.due = NEVER
        return End(position, LOOPED, reply.part_at(position), self._rules.ends_with_error)

    def _record(self, action: str, position: int) -> None:
        part, repeated = self._reply.part_at(position).label, position - self._loop_start
        self._reply.events.append(Event(action, "loop_guard", position, part, self._rule, repeated))
