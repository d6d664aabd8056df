"""All the watchers of one reply, as the one thing that an engine asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from samplerkit.arrays import Ids
from samplerkit.reply.budget import Budget, BudgetRules
from samplerkit.reply.guard import Guard, GuardRules
from samplerkit.reply.reply import NEVER, Reply, Watcher
from samplerkit.reply.verdicts import GO_ON, Event, Verdict, Write
from samplerkit.text import parcels


class WatchRules(NamedTuple):
    """What admission has fixed for the watchers. They need no tokenizer beside it."""

    parts: Ids | None
    guard: GuardRules | None
    budget: BudgetRules | None

    def export(self) -> parcels.Parcel:
        return parcels.pack(self)

    @staticmethod
    def restore(parcel: Mapping[str, Any]) -> WatchRules:
        return WatchRules.of(parcels.unpack(parcel))

    @staticmethod
    def of(data: Sequence[Any]) -> WatchRules:
        parts, guard, budget = data
        return WatchRules(parts, guard and GuardRules(*guard), budget and BudgetRules(*budget))


class Watch:
    """Follows one reply. It needs no `look` before the reply has `due` tokens.

    `max_tokens` is the most that the reply can have, within the model's context too.
    """

    def __init__(
        self,
        rules: WatchRules,
        prompt: Sequence[int],
        max_tokens: int | None = None,
        min_tokens: int = 0,
    ) -> None:
        most = NEVER if max_tokens is None else max_tokens
        self._reply = reply = Reply(rules.parts, prompt, most, min_tokens)
        self._watchers: list[Watcher] = []
        if rules.guard is not None:
            self._watchers.append(Guard(rules.guard, reply))
        if rules.budget is not None:
            self._watchers.append(Budget(rules.budget, reply))
        self._set_due()

    def look(self, tokens: Sequence[int]) -> Verdict:
        """`tokens` is the whole reply so far. Answer a `Write` with `written` or `not_written`."""
        self._reply.tokens = tokens
        verdict: Verdict = GO_ON
        while verdict is GO_ON and self.due <= len(tokens):
            self._asker = self._next
            verdict = self._asker.look(self.due)
            self._set_due()
        return verdict

    def written(self, verdict: Write) -> None:
        self._asker.written(verdict)
        for watcher in self._watchers:
            watcher.skip_to(verdict.at + len(verdict.tokens))
        self._set_due()

    def not_written(self, verdict: Write) -> None:
        """Look again afterwards: a watcher may have another verdict at once."""
        self._asker.not_written(verdict)
        self._set_due()

    def take_events(self) -> list[Event]:
        events, self._reply.events = self._reply.events, []
        return events

    def _set_due(self) -> None:
        self.due = NEVER
        for watcher in self._watchers:
            if watcher.due < self.due:
                self._next, self.due = watcher, watcher.due
