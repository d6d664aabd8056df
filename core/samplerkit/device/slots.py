"""Slots whose tokens and row layout exist only on the GPU. Scratch is reserved at start."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from samplerkit.chain import Chain
from samplerkit.device import launches
from samplerkit.device.batch import CHUNK_BYTES_PER_LOGIT, CHUNK_LOGITS, Batch
from samplerkit.device.rows import Rows
from samplerkit.device.table import LAYOUT_WIDTH, Table
from samplerkit.device.transfer import copy_into, upload
from samplerkit.dispatch import as_float32
from samplerkit.slots import Seat, Slots, StepRows
from samplerkit.warmup import EVERY_KERNEL

if TYPE_CHECKING:
    from samplerkit.steps.base import HistoryStep, LogitsStep

# States kept per request. Preemption can discard the tokens of the steps that are in flight.
_RING = 8
_NEVER = -2
# A parked state is four small tensors.
_MOST_PARKED = 1024
ParkedState = tuple[Tensor, Tensor, Tensor, Tensor]


class SlotMemory:
    """The state of each slot's stateful step, and the distribution of its latest draw."""

    def __init__(self, mirror: Tensor, vocab_size: int, device: torch.device) -> None:
        # Rows that do not run the step write to the extra slot at the end.
        slots, self._mirror = len(mirror) + 1, mirror
        self._states = torch.zeros((slots, _RING), dtype=torch.float32, device=device)
        self._state_positions = torch.full((slots, _RING), _NEVER, device=device)
        self._log_p = torch.zeros((slots, vocab_size), dtype=torch.float32, device=device)
        self._log_p_positions = torch.full((slots, 1), _NEVER, device=device)

    def recall(self, rows: Rows) -> tuple[Tensor, Tensor]:
        slots, previous = rows.slots.unsqueeze(1), rows.positions - 1
        follows = self._log_p_positions.take(slots) == previous
        position = previous.where(follows, rows.positions)
        place = slots * _RING + position % _RING
        known = self._state_positions.take(place) == position

        mirrored = slots.clamp(max=len(self._mirror) - 1) * self._mirror.shape[1]
        token = self._mirror.take(mirrored + previous.clamp(min=0))
        inside = token.clamp(0, rows.logits.shape[1] - 1)
        log_p = self._log_p.take(slots * self._log_p.shape[1] + inside)
        state = self._states.take(place).where(known, math.nan)
        return state, log_p.where(follows & (inside == token), math.nan)

    def remember(self, rows: Rows, state: Tensor, log_p: Tensor) -> None:
        place = rows.slots * _RING + rows.positions.flatten() % _RING
        self._states.view(-1).index_copy_(0, place, state.flatten())
        self._state_positions.view(-1).index_copy_(0, place, rows.positions.flatten())
        self._log_p.index_copy_(0, rows.slots, log_p)
        self._log_p_positions.index_copy_(0, rows.slots, rows.positions)

    def save(self, slot: int, tokens: Tensor) -> ParkedState:
        """Of the distribution, only the entry of the token that was drawn is still needed."""
        states, positions, log_p, drawn_at = self._of(slot)
        token = tokens.take(drawn_at.clamp(0, len(tokens) - 1)).long()
        drawn = log_p.take(token.clamp(0, len(log_p) - 1))
        return states.clone(), positions.clone(), drawn, drawn_at.clone()

    def load(self, slot: int, parked: ParkedState | None) -> None:
        if parked is None:
            self._state_positions.select(0, slot).fill_(_NEVER)
            self._log_p_positions.select(0, slot).fill_(_NEVER)
        else:
            for own, saved in zip(self._of(slot), parked, strict=True):
                copy_into(own, saved)

    def _of(self, slot: int) -> list[Tensor]:
        tables = (self._states, self._state_positions, self._log_p, self._log_p_positions)
        return [table.select(0, slot) for table in tables]


@dataclass
class SlotBatch(Batch):
    owner: DeviceSlots

    def run_history_step(self, step: HistoryStep, stage: int) -> None:
        owner, table = self.owner, self.table
        launches.history(
            self.logits, owner.marks, owner.mirror, self.layout, table.records, table.rules, stage
        )

    def run_in_torch(self, step: LogitsStep, stage: int, most_rows: int) -> None:
        # torch's allocator keeps the freed block, and serves these steps' temporaries from it.
        self.owner.reserve = None
        super().run_in_torch(step, stage, most_rows)

    def memory(self, stage: int) -> SlotMemory:
        return self.owner.memory


class DeviceSlots(Slots[ParkedState]):
    """`mirror` has the shape of `tokens`, and takes a copy of the histories that we read.

    The engine's buffer may lie across PCIe, and lacks the draft tokens and the holes.
    """

    def __init__(
        self,
        tokens: Tensor,
        lengths: Tensor,
        mirror: Tensor,
        vocab_size: int,
        most_drafts: int,
        stateful: bool,
    ) -> None:
        super().__init__(tokens, lengths, _MOST_PARKED)
        device = self._device = lengths.device
        self.mirror = mirror
        self._stateful = stateful
        self._allocate(vocab_size)
        self.reserve: Tensor | None = None
        self._mirrored = torch.zeros(len(tokens), dtype=torch.int64, device=device)
        self._rows_per_slot = 1 + most_drafts
        self._arrivals: set[int] = set()
        self._table = Table([], device, fuse=True)

        self._warm_up(vocab_size)
        size = max(CHUNK_LOGITS, vocab_size) * CHUNK_BYTES_PER_LOGIT
        self.reserve = torch.empty(size, dtype=torch.uint8, device=device)

    def seat(self, slot: int, seat: Seat | None) -> None:
        if seat is not None or self._seats[slot] is not None:
            self._arrivals.add(slot)
        super().seat(slot, seat)

    def _apply(self, logits: Tensor, rows: StepRows) -> None:
        if logits.shape[1] != self.marks.shape[1]:
            self._allocate(logits.shape[1])
        if self._arrivals:
            self._admit_arrivals()
        layout = rows.slots.new_empty((len(logits), LAYOUT_WIDTH))
        launches.mirror_rows(
            *(layout, self.mirror, self._mirrored, self._tokens, self._lengths),
            *(self._table.records, rows.slots, rows.positions, rows.input_ids, rows.draft_numbers),
        )
        with as_float32(logits) as work:
            SlotBatch(work, self._table, layout, self).run(rows.present, self._rows_per_slot)

    def _allocate(self, width: int) -> None:
        """At start, and once more if the logits turn out not to have the vocabulary's width."""
        self.marks = launches.new_marks(len(self.mirror), width, self._device)
        self.memory = SlotMemory(self.mirror, width if self._stateful else 0, self._device)

    def _admit_arrivals(self) -> None:
        chains = [seat.chain if seat else None for seat in self._seats]
        self._table = Table(chains, self._device, fuse=True, previous=self._table)
        # An engine that went to sleep may have discarded the contents.
        self.marks.zero_()
        self._mirrored.index_fill_(0, upload(np.array([*self._arrivals]), self._device), 0)
        for slot in self._arrivals:
            if (seat := self._seats[slot]) is not None and seat.holes is not None:
                prompt = self._tokens.select(0, slot).narrow(0, 0, len(seat.holes))
                prompt = prompt.masked_fill(upload(seat.holes, self._device), -1)
                copy_into(self.mirror.select(0, slot).narrow(0, 0, len(prompt)), prompt)
                self._mirrored.select(0, slot).fill_(len(prompt))
        self._arrivals.clear()

    def _save_state(self, slot: int, seat: Seat) -> ParkedState:
        return self.memory.save(slot, self._tokens.select(0, slot))

    def _load_state(self, slot: int, seat: Seat, state: ParkedState | None) -> None:
        self.memory.load(slot, state)

    def _warm_up(self, vocab_size: int) -> None:
        settings = EVERY_KERNEL | {"tfs": 0.9, "mirostat_mode": 2 if self._stateful else 0}
        logits = torch.zeros((1, vocab_size), dtype=torch.float32, device=self._device)
        zero = torch.zeros(1, dtype=torch.int64, device=self._device)
        self.seat(0, Seat(Chain(settings), "warm-up"))
        self.apply(logits, StepRows(np.zeros(1, np.int64), zero, zero, zero.int(), zero.int()))
        self.seat(0, None)
