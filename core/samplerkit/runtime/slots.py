"""Sampling for an engine that keeps each request's tokens in a numbered, reused slot."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Container, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.runtime.chain import Chain

State = TypeVar("State")


class StepRows(NamedTuple):
    """One step's rows. With speculative decoding a request has one more for each draft token."""

    # The slots in this step, on the host. The rest are per row, on the device.
    present: Ids
    slots: Tensor
    # The position and id of the token that was fed to the model, and its number among the drafts.
    positions: Tensor
    input_ids: Tensor
    draft_numbers: Tensor
    # On the host, if the engine has them: for each of `present`, a bound on its history's length.
    length_bounds: Ids | None = None


class Slots(ABC, Generic[State]):
    """`tokens` [slots, length] and `lengths` [slots] are the engine's own, and are only read."""

    def __init__(self, tokens: Tensor, lengths: Tensor, most_saved: int) -> None:
        self._tokens, self._lengths = tokens, lengths
        self.chains: list[Chain | None] = [None] * len(tokens)
        self.in_use = np.zeros(len(tokens), bool)
        self._stateful_slots: dict[str, int] = {}
        # No engine says whether a request that lost its slot is done or will return.
        self._saved: OrderedDict[str, State] = OrderedDict()
        self._most_saved = most_saved

    def assign(self, slot: int, chain: Chain | None) -> None:
        """Call while the slot still holds the previous request's tokens."""
        self._release(slot)
        if chain is None:
            return
        if chain.id in self._stateful_slots:
            self._release(self._stateful_slots[chain.id])
        self.chains[slot], self.in_use[slot] = chain, True
        if chain.stateful:
            self._stateful_slots[chain.id] = slot
            self._load_state(slot, chain, self._saved.pop(chain.id, None))

    def apply(self, logits: Tensor, rows: StepRows) -> None:
        if np.count_nonzero(self.in_use[rows.present]):
            self._apply(logits, rows)

    def _release(self, slot: int) -> None:
        if (chain := self.chains[slot]) is None:
            return
        if self._stateful_slots.get(chain.id) == slot:
            del self._stateful_slots[chain.id]
            self._saved[chain.id] = self._save_state(slot, chain)
            if len(self._saved) > self._most_saved:
                self._saved.popitem(last=False)
        self.chains[slot], self.in_use[slot] = None, False

    def _sampled(
        self, rows: StepRows, only: Container[int] | None = None
    ) -> Iterator[tuple[int, Chain, Ids]]:
        """The rows that sample with a chain, and their histories. This waits for a device."""
        lengths, input_ids = self._lengths.numpy(force=True), rows.input_ids.numpy(force=True)
        tokens = self._tokens.numpy() if self._tokens.is_cpu else None
        columns = (rows.slots.tolist(), rows.positions.tolist(), rows.draft_numbers.tolist())
        for row, (slot, position, drafts) in enumerate(zip(*columns, strict=True)):
            chain, committed = self.chains[slot], position + 1 - drafts
            # A chunk of prefill that is not the last one samples nothing.
            if chain is None or committed < lengths[slot]:
                continue
            if only is not None and slot not in only:
                continue
            if tokens is None:
                history = self._tokens[slot, :committed].numpy(force=True)
            else:
                history = tokens[slot, :committed]
            if drafts or chain.embedded is not None:
                history = np.concatenate([history, input_ids[row + 1 - drafts : row + 1]])
            if chain.embedded is not None:
                history[: len(chain.embedded)][chain.embedded] = -1
            yield row, chain, history

    @abstractmethod
    def _apply(self, logits: Tensor, rows: StepRows) -> None: ...

    @abstractmethod
    def _save_state(self, slot: int, chain: Chain) -> State: ...

    @abstractmethod
    def _load_state(self, slot: int, chain: Chain, state: State | None) -> None: ...
