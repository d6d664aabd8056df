"""What a step's plain torch form works with. Values of a row are [rows, 1]."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from samplerkit.backends.layout import EMBEDDED_TABLE
from samplerkit.backends.plain.records import StepRecords
from samplerkit.backends.randomness import uniform_bits
from samplerkit.backends.rounding import SLACK


class Memory(Protocol):
    """Where a stateful step's state stays between calls."""

    def recall(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The state, and the newest token's log-probability if it is still to be counted.

        Either is NaN where there is none.
        """

    def remember(self, rows: Rows, state: Tensor, log_p: Tensor) -> None: ...


@dataclass
class Rows:
    """Rows of float32 logits that run one step together, each with its own settings.

    Every kind of mask has become -inf.
    """

    logits: Tensor
    records: StepRecords
    record_numbers: Tensor
    # The length of each row's history.
    positions: Tensor
    memory: Memory
    # These rows' places among all that run this step.
    span: range
    # None unless the step has declared the need.
    read_history: Callable[[Rows], Tensor] | None
    may_draw: bool

    def setting(self, name: str) -> Tensor:
        return self.records.column(self._records, name)

    @cached_property
    def tokens(self) -> Tensor:
        """Every id, as [1, vocab]."""
        return torch.arange(self.logits.shape[1], device=self.logits.device).unsqueeze(0)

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

    @cached_property
    def deviation(self) -> Tensor:
        """The population standard deviation of the live logits."""
        count = self.live.sum(1, keepdim=True)
        mean = self.gaps.where(self.live, 0).sum(1, keepdim=True) / count
        squares = (self.gaps - mean).where(self.live, 0).square()
        return (squares.sum(1, keepdim=True) / count).sqrt()

    def logit_of(self, log_p: Tensor) -> Tensor:
        """The least logit that has this probability."""
        return self.best + (self.log_total + log_p - SLACK)

    def uniform(self) -> Tensor:
        """A number in [0, 1) that depends on the request's seed and position alone."""
        if not self.may_draw:
            raise TypeError("a step that calls rows.uniform() must set uses_randomness = True")
        low, high = self.setting("key_low").long(), self.setting("key_high").long()
        return uniform_bits(low, high, self.positions) / 2**24

    @cached_property
    def history(self) -> Tensor:
        """int64 [rows, width], with the newest token last.

        It is -1 before the history's start, where an id is no token, and under `ignore_prompt`
        throughout the prompt.
        """
        if self.read_history is None:
            raise TypeError("a step that reads rows.history must be a HistoryStep")
        ids = self.read_history(self).long()
        skipped = self.setting("prompt_length") * self.setting("ignore_prompt")
        readable = self.among_last(ids, self.positions - skipped)
        return ids.where(readable & (ids >= 0) & (ids < self.logits.shape[1]), -1)

    def last_tokens(self, count: Tensor) -> Tensor:
        """`history` with -1 before each row's last `count` tokens. A count of 0 keeps all."""
        return self.history.where(self.among_last(self.history, count) | (count == 0), -1)

    @staticmethod
    def among_last(history: Tensor, count: Tensor) -> Tensor:
        """For each place in `history`, whether it is one of the row's last `count`."""
        return torch.arange(history.shape[1], 0, -1, device=history.device) <= count

    def per_token(self, ids: Tensor, values: Tensor, reduce: str = "sum") -> Tensor:
        """[rows, vocab]: the "sum" or "amax" of 0 and each token's values. Id -1 is left out."""
        shape = (len(ids), self.logits.shape[1] + 1)
        totals = values.new_zeros(shape).scatter_reduce_(1, ids + 1, values, reduce)
        return totals.narrow(1, 1, shape[1] - 1)

    def table(self, index: Tensor | int) -> Tensor:
        """Words of the step's table for each row. An index past its end gives any word."""
        return self.records.words(self.setting("table").long() + index)

    def in_token_set(self, ids: Tensor, start: Tensor | int = 0) -> Tensor:
        """Whether each id is in the token set at `start` in the step's table."""
        return self._in_set(self.setting("table").long() + start, ids)

    def is_embedded(self, positions: Tensor) -> Tensor:
        return self._in_set(self.setting(EMBEDDED_TABLE).long(), positions)

    def kth_best(self, scores: Tensor, setting: str) -> Tensor:
        most = max(min(int(self.records.on_host(setting).max()), scores.shape[1]), 1)
        if most == 1:
            return scores.amax(1, keepdim=True)
        ranks = self.setting(setting).clamp(1, most).long() - 1
        return scores.topk(most, dim=1).values.gather(1, ranks)

    def keep_from(self, floor: Tensor, scores: Tensor | None = None) -> Tensor:
        """The logits with those that score below `floor` masked, leaving at least min_keep."""
        scores = self.logits if scores is None else scores
        floor = floor.minimum(self.kth_best(scores, "min_keep"))
        return self.logits.masked_fill(scores < floor, -math.inf)

    def ban(self, banned: Tensor) -> Tensor:
        """The logits with these masked, except in a row where no live token would stay."""
        others_live = (self.live & banned.logical_not()).any(1, keepdim=True)
        return self.logits.masked_fill(banned & others_live, -math.inf)

    def keep_mass(self, scores: Tensor, share: Tensor) -> Tensor:
        """Keep the best-scoring tokens until their probability mass reaches `share`."""
        ranked, order = scores.sort(1, descending=True)
        mass = self.running_sums(self._weights.gather(1, order))
        target = mass.amax(1, keepdim=True) * share * (1 - SLACK)
        crossing = (mass < target).sum(1, keepdim=True).clamp(max=scores.shape[1] - 1)
        return self.keep_from(ranked.gather(1, crossing), scores)

    @staticmethod
    def running_sums(weights: Tensor) -> Tensor:
        """Of numbers up to 2, on some scale. As floats, CUDA would add them in a varying order."""
        return (weights * 2**39).long().cumsum(1).float()

    def _in_set(self, start: Tensor, ids: Tensor) -> Tensor:
        listed = (ids >= 0) & (ids >> 5 < self.records.words(start))
        return listed & (self.records.words(start + 1 + (ids >> 5)) >> (ids & 31) & 1).bool()

    @cached_property
    def _records(self) -> Tensor:
        return self.records.records.index_select(0, self.record_numbers)

    @cached_property
    def _weights(self) -> Tensor:
        return self.gaps.exp()

    @cached_property
    def _total(self) -> Tensor:
        return self._weights.sum(1, keepdim=True)
