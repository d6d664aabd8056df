"""Sampling for an engine that keeps each request's tokens in a numbered, reused slot."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from samplerkit.dispatch import apply
from samplerkit.warmup import warm_up

if TYPE_CHECKING:
    from samplerkit.arrays import Ids
    from samplerkit.chain import Chain
    from samplerkit.trail import Trail

State = TypeVar("State")


@dataclass(frozen=True)
class Seat:
    chain: Chain
    # Identifies the request when it returns after preemption, maybe to another slot.
    key: str
    # For each position of the prompt, whether it is no token. None if all are tokens.
    holes: NDArray[np.bool_] | None = None


class StepRows(NamedTuple):
    """One step's rows. With speculative decoding a request has one more for each draft token."""

    # The slots in this step, on the host. The rest are per row, on the device.
    present: Ids
    slots: Tensor
    # The position and id of the token that was fed to the model, and its number among the drafts.
    positions: Tensor
    input_ids: Tensor
    draft_numbers: Tensor


class Slots(ABC, Generic[State]):
    """`tokens` [slots, length] and `lengths` [slots] are the engine's own, and are only read."""

    def __init__(self, tokens: Tensor, lengths: Tensor, most_parked: int) -> None:
        self._tokens, self._lengths = tokens, lengths
        self._seats: list[Seat | None] = [None] * len(tokens)
        self._in_use = np.zeros(len(tokens), bool)
        self._stateful_slots: dict[str, int] = {}
        # No engine says whether a request that lost its slot is done or will return.
        self._parked: OrderedDict[str, State] = OrderedDict()
        self._most_parked = most_parked

    def seat(self, slot: int, seat: Seat | None) -> None:
        """Call while the slot still holds the previous request's tokens."""
        self._vacate(slot)
        if seat is None:
            return
        if seat.key in self._stateful_slots:
            self._vacate(self._stateful_slots[seat.key])
        self._seats[slot], self._in_use[slot] = seat, True
        if seat.chain.stateful:
            self._stateful_slots[seat.key] = slot
            self._load_state(slot, seat, self._parked.pop(seat.key, None))

    def apply(self, logits: Tensor, rows: StepRows) -> None:
        if self._in_use[rows.present].any():
            self._apply(logits, rows)

    def _vacate(self, slot: int) -> None:
        if (seat := self._seats[slot]) is None:
            return
        if seat.chain.stateful:
            del self._stateful_slots[seat.key]
            self._parked[seat.key] = self._save_state(slot, seat)
            if len(self._parked) > self._most_parked:
                self._parked.popitem(last=False)
        self._seats[slot], self._in_use[slot] = None, False

    @abstractmethod
    def _apply(self, logits: Tensor, rows: StepRows) -> None: ...

    @abstractmethod
    def _save_state(self, slot: int, seat: Seat) -> State: ...

    @abstractmethod
    def _load_state(self, slot: int, seat: Seat, state: State | None) -> None: ...


class HostSlots(Slots["Trail"]):
    """For tokens that the host can read without waiting."""

    def __init__(self, tokens: Tensor, lengths: Tensor) -> None:
        super().__init__(tokens, lengths, most_parked=max(len(tokens), 64))
        warm_up()

    def _apply(self, logits: Tensor, rows: StepRows) -> None:
        tokens, lengths = self._tokens.numpy(), self._lengths.numpy()
        input_ids = rows.input_ids.numpy()
        chains: list[Chain | None] = [None] * len(logits)
        histories: list[Ids | None] = [None] * len(logits)
        columns = (rows.slots.tolist(), rows.positions.tolist(), rows.draft_numbers.tolist())
        for row, (slot, position, drafts) in enumerate(zip(*columns, strict=True)):
            seat, committed = self._seats[slot], position + 1 - drafts
            # A chunk of prefill that is not the last one samples nothing.
            if seat is None or committed < lengths[slot]:
                continue
            history = tokens[slot, :committed]
            if drafts or seat.holes is not None:
                history = np.concatenate([history, input_ids[row + 1 - drafts : row + 1]])
            if seat.holes is not None:
                history[: len(seat.holes)][seat.holes] = -1
            chains[row], histories[row] = seat.chain, history
        apply(logits, histories, chains, inplace=True)

    def _save_state(self, slot: int, seat: Seat) -> Trail:
        return seat.chain.trail

    def _load_state(self, slot: int, seat: Seat, state: Trail | None) -> None:
        if state is not None:
            seat.chain.trail = state
