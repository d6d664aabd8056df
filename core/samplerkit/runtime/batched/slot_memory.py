"""The state of stateful steps, for slots whose rows only the device can tell apart."""

import math

import torch
from torch import Tensor

from samplerkit.backends.plain.rows import Rows
from samplerkit.backends.plain.transfer import copy_into

# States kept per request. Preemption can discard the tokens of the steps that are in flight.
_RING = 8
_NEVER = -2
SavedState = tuple[Tensor, Tensor, Tensor, Tensor]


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

    def save(self, slot: int, tokens: Tensor) -> SavedState:
        """Of the distribution, only the entry of the token that was drawn is still needed."""
        states, positions, log_p, drawn_at = self._of(slot)
        token = tokens.take(drawn_at.clamp(0, len(tokens) - 1)).long()
        drawn = log_p.take(token.clamp(0, len(log_p) - 1))
        return states.clone(), positions.clone(), drawn, drawn_at.clone()

    def load(self, slot: int, saved: SavedState | None) -> None:
        if saved is None:
            self._state_positions.select(0, slot).fill_(_NEVER)
            self._log_p_positions.select(0, slot).fill_(_NEVER)
        else:
            for own, part in zip(self._of(slot), saved, strict=True):
                copy_into(own, part)

    def _of(self, slot: int) -> list[Tensor]:
        tables = (self._states, self._state_positions, self._log_p, self._log_p_positions)
        return [table.select(0, slot) for table in tables]
