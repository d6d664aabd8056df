"""What a step's plain torch version works with. Per-row values are [rows, 1]."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from samplerkit.device.table import Table, column
from samplerkit.randomness import uniform_bits
from samplerkit.steps.base import SLACK
from samplerkit.token_rules import HEADER


class Memory(Protocol):
    """Where a stateful step's state stays between calls."""

    def recall(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The state, and the newest token's log-probability if it is still to be counted.

        Either is NaN where there is none.
        """

    def remember(self, rows: Rows, state: Tensor, log_p: Tensor) -> None: ...


@dataclass
class Rows:
    """Rows of float32 logits that run one step together, each with its own settings."""

    logits: Tensor
    table: Table
    slots: Tensor
    positions: Tensor
    memory: Memory
    # Their places among the rows that run this step.
    span: range

    def setting(self, name: str) -> Tensor:
        return column(self._records, name)

    @cached_property
    def best(self) -> Tensor:
        return self.logits.amax(1, keepdim=True)

    @cached_property
    def live(self) -> Tensor:
        return self.logits > -math.inf

    @cached_property
    def gaps(self) -> Tensor:
        return self.logits - self.best

    @cached_property
    def log_total(self) -> Tensor:
        """Minus the log of the best token's probability."""
        return self._total.log()

    @cached_property
    def p(self) -> Tensor:
        return self._weights / self._total

    @cached_property
    def entropy(self) -> Tensor:
        return self.log_total - (self.p * self.gaps).where(self.p > 0, 0).sum(1, keepdim=True)

    def logit_of(self, log_p: Tensor) -> Tensor:
        """The least logit that has this probability."""
        return self.best + (self.log_total + log_p - SLACK)

    def uniform(self) -> Tensor:
        low, high = self.setting("key_low").long(), self.setting("key_high").long()
        return uniform_bits(low, high, self.positions) / 2**24

    def protected(self) -> Tensor:
        rules, start = self.table.rules, self.setting("rules").long()
        words = rules.take(start)
        tokens = torch.arange(self.logits.shape[1], device=start.device)
        listed = tokens >> 5 < words
        word = rules.take((start + HEADER + words + (tokens >> 5)).where(listed, 0))
        return listed & (word >> (tokens & 31) & 1).bool()

    def kth_best(self, scores: Tensor, setting: str) -> Tensor:
        most = max(min(self.table.largest(setting), scores.shape[1]), 1)
        if most == 1:
            return scores.amax(1, keepdim=True)
        ranks = self.setting(setting).clamp(1, most).long() - 1
        return scores.topk(most, dim=1).values.gather(1, ranks)

    def keep_from(self, floor: Tensor, scores: Tensor | None = None) -> Tensor:
        """Mask what scores below `floor`, but leave min_keep tokens."""
        scores = self.logits if scores is None else scores
        floor = floor.minimum(self.kth_best(scores, "min_keep"))
        return self.logits.masked_fill(scores < floor, -math.inf)

    def keep_mass(self, scores: Tensor, share: Tensor) -> Tensor:
        """Keep the best-scoring tokens until their probability mass reaches `share`."""
        ranked, order = scores.sort(1, descending=True)
        mass = self._weights.gather(1, order).cumsum(1)
        target = mass.amax(1, keepdim=True) * share * (1 - SLACK)
        crossing = (mass < target).sum(1, keepdim=True).clamp(max=scores.shape[1] - 1)
        return self.keep_from(ranked.gather(1, crossing), scores)

    @cached_property
    def _records(self) -> Tensor:
        return self.table.records.index_select(0, self.slots)

    @cached_property
    def _weights(self) -> Tensor:
        return self.gaps.exp()

    @cached_property
    def _total(self) -> Tensor:
        return self._weights.sum(1, keepdim=True)


@dataclass
class Hits:
    """What a history step found on the host, for all rows, moved to the logits' device."""

    # Indices into the flattened logits. A row's number is its slot in the table.
    places: Tensor
    amounts: Tensor
    table: Table
    vocab_size: int

    @property
    def rows(self) -> Tensor:
        return self.places // self.vocab_size

    def setting(self, name: str) -> Tensor:
        return column(self.table.records, name).take(self.rows)
