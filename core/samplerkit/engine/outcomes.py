"""What the watchers did to one reply, for a server's counters, its log and its client."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from samplerkit.reply.endings import answer_start, call_start, thought_end
from samplerkit.reply.parts import Part
from samplerkit.reply.verdicts import Event
from samplerkit.reply.watch import WatchRules

# "forced" where a grammar makes the whole answer a call, as under tool_choice "required".
Calls = Literal["none", "auto", "forced"]

_GUARDS_ACTIONS = ("end", "close", "would_end", "would_close")
_MOST_LOGGED_TOKENS = 128


class Outcome:
    """`decode` turns tokens into text. It is needed for a call without markers, and for the log."""

    def __init__(
        self,
        name: str,
        rules: WatchRules,
        prompt: Sequence[int],
        max_tokens: int | None,
        decode: Callable[[Sequence[int]], str],
    ) -> None:
        self._name, self._rules, self._prompt = name, rules, prompt
        self._max_tokens, self._decode = max_tokens, decode
        self._hits: list[Event] = []
        # The event by which a watcher has ended the reply.
        self.cut: Event | None = None

    def add(self, events: Iterable[Event]) -> None:
        counters = _counters()
        for event in events:
            if event.cause == "banned_strings":
                counters.rewinds.labels(event.action).inc()
            if event.action == "close":
                counters.closings.labels(event.cause).inc()
            if event.action == "end":
                self.cut = event
            if event.cause == "loop_guard":
                counters.actions.labels(event.action, event.part).inc()
                self._hits.append(event)

    def unfinished_call(self, tokens: Sequence[int], calls: Calls) -> int | None:
        """Where the tool call starts that a cut has left open. Parsers make half a call valid."""
        table = self._rules.parts
        if self.cut is None or calls == "none" or self.cut.part == Part.THOUGHT.label:
            return None
        if table is not None and (start := call_start(table, self._prompt, tokens)) is not None:
            return start
        start = answer_start(table, self._prompt, tokens)
        # Some families write a call as bare JSON or Python, or have markers that we do not know.
        may_be_call = self._decode(tokens[start : start + 8]).lstrip().startswith(("{", "[", "<"))
        return start if calls == "forced" or (may_be_call and not self._rules.knows_calls) else None

    def finish(self, tokens: Sequence[int], finish_reason: str, logger: logging.Logger) -> None:
        """One line for each of the guard's deeds, now that the reply's real end is known."""
        for event in self._hits:
            is_false_alarm = event.action.startswith("would") and finish_reason == "stop"
            saved = self._tokens_saved(event, tokens)
            line = {
                "request": self._name,
                "action": event.action,
                "part": event.part,
                "rule": event.rule,
                "at": event.at,
                "finish_reason": finish_reason,
                "tokens": len(tokens),
                "tokens_saved": saved,
                "false_alarm": is_false_alarm,
            }
            if self._rules.logs_text:
                line["text"] = self._decode(
                    tokens[event.at - min(event.repeated, _MOST_LOGGED_TOKENS) : event.at]
                )
            counters = _counters()
            counter, amount = (counters.alarms, 1) if is_false_alarm else (counters.saved, saved)
            counter.labels(event.action, event.part).inc(amount)
            logger.warning("samplerkit loop_guard %s", json.dumps(line))
        self._hits.clear()

    def _tokens_saved(self, event: Event, tokens: Sequence[int]) -> int:
        """A watched loop has shown its length. A stopped one could have used all `max_tokens`."""
        end = len(tokens)
        if event.action == "would_close" and self._rules.parts is not None:
            end = thought_end(self._rules.parts, self._prompt, tokens, event.at)
        elif event.action == "end":
            end = self._max_tokens or end
        elif event.action == "close":
            end = event.at + (self._max_tokens or end) - len(tokens)
        return max(end - event.at, 0)


class _Counters(NamedTuple):
    actions: Any
    alarms: Any
    saved: Any
    closings: Any
    rewinds: Any


@cache
def _counters() -> _Counters:
    """Every engine that has a server brings this library, and serves its default registry."""
    from prometheus_client import Counter

    by_deed = ["action", "part"]
    counters = _Counters(
        Counter("samplerkit_guard_actions", "What the loop guard did, or would have.", by_deed),
        Counter("samplerkit_guard_false_alarms", "Watched hits that ended by themselves.", by_deed),
        Counter("samplerkit_guard_tokens_saved", "Tokens saved, or that would be.", by_deed),
        Counter("samplerkit_closings", "Thoughts that were closed, by cause.", ["cause"]),
        Counter("samplerkit_rewinds", "Rewinds, and fallbacks to masking.", ["action"]),
    )
    # A series that starts at 1 has no rate.
    for action in _GUARDS_ACTIONS:
        for part in [Part.THOUGHT] if action.endswith("close") else Part:
            for counter in (counters.actions, counters.alarms, counters.saved):
                counter.labels(action, part.label)
    for cause in ("loop_guard", "thinking_token_budget", "answer_tokens"):
        counters.closings.labels(cause)
    for action in ("rewind", "fallback"):
        counters.rewinds.labels(action)
    return counters


def start_counters() -> None:
    _counters()
