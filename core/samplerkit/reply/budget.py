"""The soft budget: close a thought that has had its tokens, at a sentence's end if one comes."""

from collections.abc import Sequence
from typing import NamedTuple

from samplerkit.arrays import Ids
from samplerkit.reply.parts import Part
from samplerkit.reply.reply import NEVER, Reply, Watcher
from samplerkit.reply.verdicts import GO_ON, End, Event, Verdict, Write
from samplerkit.text.sentences import ends_sentence

# It waits for a sentence's end for one token in so many.
GRACE = 10
# And then for a marker of several tokens that may have begun, for at most so many.
LONGEST_MARKER = 16


class BudgetRules(NamedTuple):
    thinking_tokens: int | None
    answer_tokens: int
    message: tuple[int, ...]
    # Empty where it holds an end id: the request then wants nothing after its thought.
    end_marker: tuple[int, ...]
    sentence_ends: Ids


class _Limit(NamedTuple):
    """In tokens from now: when to close at a sentence's end, and when to close in any case."""

    soft: int
    hard: int
    cause: str


class Budget(Watcher):
    def __init__(self, rules: BudgetRules, reply: Reply) -> None:
        self._rules, self._reply, self.due = rules, reply, 0
        self._closing = rules.message + rules.end_marker
        self._last_chance: int | None = None
        if rules.answer_tokens and reply.max_tokens != NEVER:
            room = reply.max_tokens - min(rules.answer_tokens, reply.max_tokens // 2)
            if len(self._closing) > room:
                self._closing = rules.end_marker
            self._last_chance = max(room - len(self._closing), 0)

    def look(self, position: int) -> Verdict:
        reply = self._reply
        is_thinking = reply.part_at(position) is Part.THOUGHT
        limits = self._limits(position)
        # Outside a thought the limits come no nearer, and within one by a token at a time.
        self.due = position + max(min((limit.soft for limit in limits), default=NEVER), 1)
        if not is_thinking:
            self.due = self.due if reply.parts.may_think else NEVER
            return GO_ON
        for limit in limits:
            if limit.soft <= 0 and self._is_time(limit, position):
                self._cause = limit.cause
                return self._close(position)
        return GO_ON

    def foresee(self, tokens: Sequence[int], start: int = 0) -> Verdict:
        """Its next verdict from `start` on, if the reply goes on like this. Nothing changes."""
        if len(tokens) < (first := max(self.due, start)):
            return GO_ON
        ahead = Budget(self._rules, self._reply.continued(tokens))
        verdict = ahead.look(first)
        while verdict is GO_ON and ahead.due <= len(tokens):
            verdict = ahead.look(ahead.due)
        return verdict

    def written(self, verdict: Write) -> None:
        self._record("close", verdict.at)
        self.due = verdict.at

    def not_written(self, verdict: Write) -> None:
        """A grammar has the reply in hand, and cutting it would only lose the user's work."""
        self.due = NEVER

    def _limits(self, position: int) -> list[_Limit]:
        limits = []
        if (budget := self._rules.thinking_tokens) is not None:
            left = budget - self._reply.parts.thought_tokens
            limits.append(_Limit(left, left + budget // GRACE, "thinking_token_budget"))
        if self._last_chance is not None:
            left = self._last_chance - position
            limits.append(_Limit(left - self._last_chance // (GRACE + 1), left, "answer_tokens"))
        return limits

    def _is_time(self, limit: _Limit, position: int) -> bool:
        reply = self._reply
        if reply.parts.is_in_marker:
            return limit.hard <= -LONGEST_MARKER
        return limit.hard <= 0 or ends_sentence(self._rules.sentence_ends, reply.tokens, position)

    def _close(self, position: int) -> Verdict:
        if not self._rules.end_marker:
            self._record("end", position)
            self.due = NEVER
            return End(position, self._cause, Part.THOUGHT)
        for closing in (self._closing, self._rules.end_marker):
            if self._reply.has_room(position, closing):
                return Write(position, closing)
        self.due = NEVER
        return GO_ON

    def _record(self, action: str, position: int) -> None:
        self._reply.events.append(Event(action, self._cause, position, Part.THOUGHT.label))
