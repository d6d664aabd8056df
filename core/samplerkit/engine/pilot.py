"""One request's `Order`, carried out in a process that has both its tokens and its logits."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.randomness import draw_seed
from samplerkit.engine.orders import Ending, Order
from samplerkit.engine.outcomes import Outcome
from samplerkit.reply.endings import StopGate
from samplerkit.reply.reply import NEVER
from samplerkit.reply.steering import Steering
from samplerkit.reply.verdicts import End
from samplerkit.reply.watch import Watch, WatchRules
from samplerkit.runtime.apply import apply
from samplerkit.runtime.before_steps import keep_only
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.history import TokenBuffer
from samplerkit.text.token_set import LARGEST_VOCABULARY


class Limits(NamedTuple):
    max_tokens: int
    min_tokens: int
    # The most tokens that can be drawn before the engine heeds `Pilot.needs_logits`.
    lag: int
    is_streamed: bool


class Cut(NamedTuple):
    """End the reply after `at` tokens: with this error, or else as cut short with this ending."""

    at: int
    error: str | None = None
    ending: Ending = Ending()


class Pilot:
    """`tokens` is the engine's own record of the reply, which may only grow.

    Every rank has a pilot, and all decide alike. Only one is given a `logger`, and counts.
    """

    def __init__(
        self,
        order: Order,
        name: str,
        seed: int | None,
        prompt: Sequence[int],
        tokens: Sequence[int],
        limits: Limits,
        tokenizer: Any,
        logger: logging.Logger | None,
    ) -> None:
        self.tokens, self._order, self._limits, self._logger = tokens, order, limits, logger
        # The seed from which the plugin is to draw each token, if it is.
        self.seed = seed if order.draws else None
        self._history, self._prompt_length = TokenBuffer(np.int32), len(prompt)
        # An image's ids must not wrap around into the vocabulary.
        ids: Any = self._history.write(0, np.clip(prompt, -1, LARGEST_VOCABULARY))
        self._copied = self._gated = 0

        self.chain: Chain | None = None
        self._may_fail = False
        if (parcel := order.parcels.get("chain")) is not None:
            # The samples of one unseeded request come with the same key.
            seed = draw_seed(parcel["seed"], name) if seed is None else seed  # type: ignore[arg-type]
            self.chain = Chain.restore(parcel | {"seed": seed, "prompt_length": len(prompt)})
            has_foreign_step = not all(step.is_builtin for step in self.chain.recipe.steps)
            self._may_fail = has_foreign_step or self.chain.error is not None

        self._steering: Steering | None = None
        self._gate: StopGate | None = None
        if (parcel := order.parcels.get("watch")) is not None:
            rules = WatchRules.restore(parcel)
            self._watch = Watch(rules, ids, limits.max_tokens, limits.min_tokens)
            self._steering = Steering(self._watch, limits.max_tokens, limits.lag)
            self._outcome = Outcome(
                name, rules, ids, limits.max_tokens, partial(_decode, tokenizer)
            )
            if rules.defers_stops and rules.parts is not None:
                self._gate = StopGate(rules.parts, ids)
        self._set_due()

    @property
    def needs_logits(self) -> bool:
        """Whether the next step's rows have to go through `steer`."""
        return len(self.tokens) >= self._logits_from

    @property
    def defers_stops(self) -> bool:
        return self._gate is not None

    def searchable(self) -> int:
        """How many of the reply's last tokens may be searched for a stop string."""
        if self._gate is None:
            return len(self.tokens)
        new, self._gated = self.tokens[self._gated :], len(self.tokens)
        return len(self.tokens) - self._gate.skipped_after(new)

    def follow(self, length: int, finish_reason: str | None) -> Cut | None:
        """Call once the reply has `due` tokens, and when the engine ends it after `length`."""
        tokens = self.tokens if length == len(self.tokens) else self.tokens[:length]
        cut = None
        if self.chain is not None and self.chain.error is not None:
            cut = Cut(length, error=f"samplerkit: {self.chain.error}")
        elif self._steering is not None and finish_reason != "abort":
            end = self._steering.follow(tokens, is_last=finish_reason is not None)
            self._take_events()
            cut = end and self._cut_for(end)
        if cut is not None:
            tokens, finish_reason = tokens[: cut.at], "error" if cut.error else "length"
        if finish_reason and self._steering is not None and self._logger is not None:
            self._outcome.finish(tokens, finish_reason, self._logger)
        self._set_due()
        return cut

    def histories(self, tails: Sequence[list[int]]) -> list[Ids]:
        """The prompt and the reply, followed by each tail. They are valid until the next call."""
        new = self.tokens[self._copied :]
        known = len(self._history.write(self._prompt_length + self._copied, new))
        self._copied = len(self.tokens)
        # Along one branch of a draft tree, all rows share the buffer.
        longest = max(tails, key=len)
        ids = self._history.write(known, longest)
        return [
            ids[: known + len(tail)]
            if tail == longest[: len(tail)]
            else np.concatenate([ids[:known], tail], dtype=np.int32)
            for tail in tails
        ]

    def forced(self, history: Ids) -> int | None:
        if self._steering is None or len(self.tokens) < self._steering.forces_from:
            return None
        reply: Any = history[self._prompt_length :]
        return self._steering.forced(reply)

    def _set_due(self) -> None:
        """As plain numbers, since they are read for each request at each step."""
        self.due = self._logits_from = NEVER
        if self._steering is not None:
            self.due, self._logits_from = self._steering.due, self._steering.forces_from
        if self._may_fail:
            self.due = 0
        if self.chain is not None or self.seed is not None:
            self._logits_from = 0

    def _take_events(self) -> None:
        events = self._watch.take_events()
        if self._logger is not None:
            self._outcome.add(events)
        elif events and events[-1].action == "end":
            self._outcome.cut = events[-1]

    def _cut_for(self, end: End) -> Cut:
        start = self._outcome.unfinished_call(self.tokens[: end.at], self._order.calls)
        # A stream has delivered the call's beginning, so only an error keeps it from being run.
        if end.is_error or (start is not None and self._limits.is_streamed):
            where = "" if start is None else " within a tool call"
            return Cut(end.at, error=f"The reply was cut short{where}: {end.cause}")
        return Cut(end.at, ending=Ending(end.cause, kept=start))


def _decode(tokenizer: Any, tokens: Sequence[int]) -> str:
    return "" if tokenizer is None else str(tokenizer.decode([*tokens]))


def steer(
    logits: Tensor, pilots: Mapping[int, Pilot], tails: Sequence[list[int]]
) -> list[tuple[int, int, int]]:
    """Edits `logits`, which has equally many rows for each pilot, and none for other requests.

    `pilots` go by their places in the whole batch. A row's tail is what its history has beyond the
    pilot's tokens: those still on their way to the engine's record, and the drafts that lead to it.
    Returns each row that the plugin is to draw: its number in the whole batch, its seed, and the
    position of its last token.
    """
    width = len(logits) // len(pilots)
    histories: list[Ids] = []
    seeded = []
    for place, pilot in pilots.items():
        first = len(histories)
        histories += pilot.histories(tails[first : first + width])
        for node, history in enumerate(histories[first:]):
            if (token := pilot.forced(history)) is not None:
                with torch.inference_mode():
                    keep_only(logits[first + node], [token])
            if pilot.seed is not None:
                seeded.append((place * width + node, pilot.seed, len(history) - 1))
    chains = [pilot.chain for pilot in pilots.values() for _ in range(width)]
    apply(logits, histories, chains, inplace=True)
    return seeded
