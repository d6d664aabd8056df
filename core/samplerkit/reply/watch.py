"""All the watchers of one reply, as the one thing that an engine asks."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from samplerkit.arrays import Ids
from samplerkit.reply.budget import Budget, BudgetRules
from samplerkit.reply.guard import Guard, GuardRules
from samplerkit.reply.parts import Part
from samplerkit.reply.reply import NEVER, Reply, Watcher
from samplerkit.reply.rewinding import Rewinder, RewindRules
from samplerkit.reply.verdicts import GO_ON, Event, TakeBack, Verdict, Write
from samplerkit.text import parcels


class WatchRules(NamedTuple):
    """What admission has fixed for the watchers. They need no tokenizer beside it."""

    parts: Ids | None
    guard: GuardRules | None
    budget: BudgetRules | None
    rewinding: RewindRules | None = None
    # For the front end: whether `parts` knows tool calls, `ensure_answer`, and `loop_log_text`.
    knows_calls: bool = False
    defers_stops: bool = False
    logs_text: bool = False

    def export(self) -> parcels.Parcel:
        return parcels.pack(self)

    @staticmethod
    @cached(LRUCache(32), lambda parcel: parcel["text"], threading.Lock())
    def restore(parcel: Mapping[str, Any]) -> WatchRules:
        return WatchRules.of(parcels.unpack(parcel))

    @staticmethod
    def of(data: Sequence[Any]) -> WatchRules:
        parts, guard, budget, rewinding, *flags = data
        return WatchRules(
            parts,
            guard and GuardRules(*guard),
            budget and BudgetRules(*budget),
            rewinding and RewindRules(*rewinding),
            *flags,
        )


class Watch:
    """Follows one reply. It needs no `look` before the reply has `due` tokens.

    `max_tokens` is the most that the reply can have, within the model's context too. `rereads`
    says that after a rewind the engine reads all of the request's tokens again.
    """

    def __init__(
        self,
        rules: WatchRules,
        prompt: Sequence[int],
        max_tokens: int | None = None,
        min_tokens: int = 0,
        rereads: bool = False,
    ) -> None:
        most = NEVER if max_tokens is None else max_tokens
        self._reply = reply = Reply(rules.parts, prompt, most, min_tokens)
        self._rewinder = rules.rewinding and Rewinder(rules.rewinding, reply, rereads)
        self._watchers: list[Watcher] = []
        if rules.guard is not None:
            self._watchers.append(Guard(rules.guard, reply))
        self.budget = rules.budget and Budget(rules.budget, reply)
        if self.budget is not None:
            self._watchers.append(self.budget)
        self._set_due()

    @property
    def released(self) -> int:
        """The most tokens that may be delivered. Later ones may yet be taken back."""
        return NEVER if self._rewinder is None else self._rewinder.released

    def look(self, tokens: Sequence[int], is_last: bool = False) -> Verdict:
        """`tokens` is the whole reply so far. Answer a `Write` with `written` or `not_written`.

        With `is_last` the engine is about to end the reply, and must not if there is a verdict.
        """
        self._reply.tokens = tokens
        taking_back = GO_ON if self._rewinder is None else self._rewinder.look(tokens, is_last)
        if isinstance(taking_back, TakeBack):
            if taking_back.masks:
                self._rewinder = None
                self._set_due()
            return taking_back
        settled = min(len(tokens) - 1 if is_last else len(tokens), self.released)
        verdict: Verdict = GO_ON
        while verdict is GO_ON and self._next_due <= settled:
            self._asker = self._next
            verdict = self._asker.look(self._next_due)
            self._set_due()
        return verdict

    def written(self, verdict: Write) -> None:
        self._asker.written(verdict)
        if self._rewinder is not None:
            self._rewinder.written(verdict.at, verdict.tokens)
        self.skip_to(verdict.at + len(verdict.tokens))

    def skip_to(self, position: int) -> None:
        """The thought is closed there. It answers a `Write` that the model has made needless."""
        for watcher in self._watchers:
            watcher.skip_to(position)
        self._set_due()

    def not_written(self, verdict: Write) -> None:
        """Look again afterwards: a watcher may have another verdict at once."""
        self._asker.not_written(verdict)
        self._set_due()

    @property
    def budget_has_asked(self) -> bool:
        """Whether the last verdict was the budget's."""
        return self._asker is self.budget

    def is_thinking(self, tokens: Sequence[int], position: int) -> bool:
        """At a position of tokens that may yet be dropped."""
        return self._reply.continued(tokens).part_at(position) is Part.THOUGHT

    @property
    def has_events(self) -> bool:
        return bool(self._reply.events)

    def take_events(self) -> list[Event]:
        events, self._reply.events = self._reply.events, []
        return events

    def _set_due(self) -> None:
        self._next_due = NEVER
        for watcher in self._watchers:
            if watcher.due < self._next_due:
                self._next, self._next_due = watcher, watcher.due
        self.due = self._next_due if self._rewinder is None else 0
