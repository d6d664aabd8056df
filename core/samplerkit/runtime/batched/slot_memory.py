"""The state of stateful steps, for slots whose rows only the device can tell apart.

Of a row's log-probabilities, the next step reads one word. So they lie in host memory, in a line
that a request takes when it needs one. `backends/layout.py` has a line's format.
"""

import math

import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.layout import (
    BLANK,
    DRAWN_AT,
    LOG_P,
    MEMORY,
    PENDING,
    POSITIONS,
    RING,
    STATES,
)
from samplerkit.backends.plain.rows import Rows
from samplerkit.backends.plain.transfer import copy_into
from samplerkit.runtime.batched.launches import Inputs
from samplerkit.runtime.batched.table_pool import HostMemory


class MemoryLines:
    """Who has which line. Line 0 takes what torch writes for the rows that do not run the step."""

    def __init__(self, places: Ids, vocab_size: int, host_memory: HostMemory) -> None:
        self.lines: Tensor | None = None
        self._places, self._vocab_size, self._host_memory = places, vocab_size, host_memory
        self._owned: dict[int, int] = {}
        self._free: list[int] = []

    def load(self, slot: int, saved: Tensor | None) -> None:
        if not self._free:
            self._grow(2 * max(len(self._owned) + 1, 2), self._vocab_size)
        assert self.lines is not None
        number = self._owned[slot] = self._free.pop()
        self._places[slot, MEMORY] = number * self.lines.shape[1]
        line = self.lines.select(0, number).fill_(BLANK)
        if saved is not None:
            copy_into(line.narrow(0, 0, LOG_P), saved)

    def save(self, slot: int, tokens: Tensor) -> Tensor:
        """Give the line up. Of its log-probabilities, only the drawn token's is still needed."""
        assert self.lines is not None
        self._free.append(number := self._owned.pop(slot))
        self._places[slot, MEMORY] = 0
        line = self.lines.narrow(0, number, 1)
        drawn_at = line.narrow(1, DRAWN_AT, 1).long()
        token = tokens.take(drawn_at.clamp(0, len(tokens) - 1))
        pending = _log_p(line, torch.zeros_like(drawn_at), token, drawn_at)
        return torch.cat([line.narrow(1, 0, PENDING), pending], 1).flatten()

    def fit(self, vocab_size: int) -> bool:
        """For logits that turn out wider than the engine said. True if the places changed."""
        if vocab_size == self._vocab_size:
            return False
        if self.lines is not None:
            self._grow(len(self.lines), vocab_size)
        self._vocab_size = vocab_size
        return True

    def _grow(self, count: int, vocab_size: int) -> None:
        old, width = self.lines, LOG_P + 2 * vocab_size
        self.lines = self._host_memory(count * width).view(count, width)
        self._free += range(count - 1, 0 if old is None else len(old) - 1, -1)
        if old is not None:
            kept = self.lines.narrow(0, 0, len(old))
            if width != old.shape[1]:
                kept, old = kept.fill_(BLANK).narrow(1, 0, LOG_P), old.narrow(1, 0, LOG_P)
            copy_into(kept, old)
        for slot, number in self._owned.items():
            self._places[slot, MEMORY] = number * width


class SlotMemory:
    """The lines in plain torch."""

    def __init__(self, inputs: Inputs, sampling_slots: Tensor) -> None:
        self._inputs, self._sampling_slots = inputs, sampling_slots

    def recall(self, rows: Rows) -> tuple[Tensor, Tensor]:
        inputs, starts, previous = self._inputs, self._starts(rows), rows.positions - 1
        follows = inputs.memory.take(starts + DRAWN_AT) == previous
        position = previous.where(follows, rows.positions)
        known = inputs.memory.take(starts + POSITIONS + position % RING) == position
        state = inputs.memory.take(starts + STATES + position % RING).view(torch.float32)
        # A stateful request has one row, and the idle slot's token is never used.
        newest = inputs.input_ids.new_zeros(len(inputs.places))
        newest = newest.scatter_(0, self._sampling_slots, inputs.input_ids).take(rows.slots)
        log_p = _log_p(inputs.memory, starts, newest.unsqueeze(1), previous).view(torch.float32)
        return state.where(known, math.nan), log_p.where(follows, math.nan)

    def remember(self, rows: Rows, state: Tensor, log_p: Tensor) -> None:
        memory, starts, position = self._inputs.memory, self._starts(rows), rows.positions.int()
        in_ring = starts + rows.positions % RING
        places = [in_ring + STATES, in_ring + POSITIONS, starts + DRAWN_AT, starts + PENDING]
        words = [state.view(torch.int32), position, position, torch.full_like(position, BLANK)]
        memory.view(-1).scatter_(0, torch.cat(places).flatten(), torch.cat(words).flatten())
        both = torch.cat([log_p.view(torch.int32), position.expand_as(log_p)], 1)
        lines = starts.flatten() // memory.shape[1]
        memory.narrow(1, LOG_P, both.shape[1]).index_copy_(0, lines, both)

    def _starts(self, rows: Rows) -> Tensor:
        return self._inputs.places.select(1, MEMORY).take(rows.slots).unsqueeze(1)


def _log_p(lines: Tensor, starts: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
    """As bits: the log-probability that each token had at a position, or else PENDING."""
    vocab_size = (lines.shape[1] - LOG_P) // 2
    inside = tokens.clamp(0, vocab_size - 1)
    entries = starts + LOG_P + inside
    listed = (inside == tokens) & (lines.take(entries + vocab_size) == positions)
    return lines.take(entries.where(listed, starts + PENDING))
