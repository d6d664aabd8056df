"""The state of stateful steps, for slots whose rows only the device can tell apart.

Of a row's log-probabilities, the next step reads one word. So they lie in host memory, in a line
that a request takes when it needs one. `backends/layout.py` has a line's format.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.layout import (
    BLANK,
    DRAWN,
    DRAWN_AT,
    LOG_P,
    MEMORY,
    NEWEST,
    PENDING,
    POSITIONS,
    RING,
    START,
    STATES,
)
from samplerkit.backends.plain.rows import Rows
from samplerkit.backends.plain.transfer import copy_into
from samplerkit.reply.parts import Part
from samplerkit.runtime.batched.launches import Inputs
from samplerkit.runtime.batched.table_pool import HostMemory

MOST_SAVED = 1024


class MemoryLines:
    """Who has which line. Line 0 takes what torch writes for the rows that do not run the step."""

    def __init__(self, places: Ids, vocab_size: int, host_memory: HostMemory) -> None:
        self.lines: Tensor | None = None
        self._places, self._vocab_size, self._host_memory = places, vocab_size, host_memory
        self._owned: dict[int, int] = {}
        self._free: list[int] = []
        self._saves = 0

    @torch.inference_mode()
    def load(self, slot: int, saved: int | None) -> None:
        if not self._free:
            self._grow(2 * max(len(self._owned) + 1, 2), self._vocab_size)
        assert self.lines is not None
        number = self._owned[slot] = self._free.pop()
        self._places[slot, MEMORY] = number * self.lines.shape[1]
        line = self.lines.select(0, number).fill_(BLANK)
        if saved is not None and self._saves - saved <= MOST_SAVED:
            copy_into(line.narrow(0, 0, LOG_P), self._saved.select(0, saved % MOST_SAVED))

    @torch.inference_mode()
    def save(self, slot: int, tokens: Tensor) -> int:
        """Give the line up. Of its log-probabilities, only the drawn token's is still needed.

        Returns a number for `load`, which holds for the next MOST_SAVED saves.
        """
        assert self.lines is not None
        self._free.append(number := self._owned.pop(slot))
        self._places[slot, MEMORY] = 0
        line = self.lines.narrow(0, number, 1)
        drawn_at = line.narrow(1, DRAWN_AT, 1).long()
        token = tokens.take(drawn_at.clamp(0, len(tokens) - 1))
        pending, is_listed = _log_p(line, torch.zeros_like(drawn_at), token, drawn_at)
        drawn = token.int().where(is_listed, line.narrow(1, DRAWN, 1)).clamp(min=-1)
        kept = [line.narrow(1, 0, PENDING), pending, drawn, line.narrow(1, NEWEST, RING)]
        copy_into(self._saved.narrow(0, self._saves % MOST_SAVED, 1), torch.cat(kept, 1))
        self._saves += 1
        return self._saves - 1

    @cached_property
    def _saved(self) -> Tensor:
        return self._host_memory(MOST_SAVED * LOG_P).view(MOST_SAVED, LOG_P)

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
    """The lines in plain torch. `is_followed` says that `memory.follow` has run in Triton."""

    def __init__(self, inputs: Inputs, is_followed: bool) -> None:
        self._inputs, self._is_followed = inputs, is_followed

    def recall(self, rows: Rows) -> tuple[Tensor, Tensor]:
        memory, starts, previous = self._inputs.memory, self._starts(rows), rows.positions - 1
        newest = self._tokens_at(rows, previous)
        if not self._is_followed:
            self._follow(rows, starts, newest)
        follows = memory.take(starts + DRAWN_AT) == previous
        position = previous.where(follows, rows.positions)
        known = memory.take(starts + POSITIONS + position % RING) == position
        state = memory.take(starts + STATES + position % RING).view(torch.float32)
        log_p = _log_p(memory, starts, newest, previous)[0].view(torch.float32)
        return state.where(known, math.nan), log_p.where(follows, math.nan)

    def _follow(self, rows: Rows, starts: Tensor, newest: Tensor) -> None:
        """After a rewind or written tokens, go back to the latest state that the history has.

        It may run twice for one step, if a neighbour's step raises.
        """
        memory, length = self._inputs.memory, rows.positions

        def write(places: Tensor, words: Tensor) -> None:
            memory.view(-1).scatter_(0, places.flatten(), words.int().flatten())

        # The states count up to the first whose token the history no longer has.
        entries = starts + torch.arange(RING, device=starts.device)
        positions = memory.take(entries + POSITIONS).long()
        differs = self._tokens_at(rows, positions - 1) != memory.take(entries + NEWEST)
        end = positions.where(differs & (positions > 0), length + 1).amin(1, keepdim=True)
        positions = positions.where(positions < end.minimum(length + 1), BLANK)
        latest, drawn_at = positions.amax(1, keepdim=True), memory.take(starts + DRAWN_AT)
        follows = (drawn_at == latest) & (latest == length - 1)
        write(starts + DRAWN_AT, drawn_at.where(follows, BLANK))
        is_drawn = memory.take(starts + DRAWN) == newest
        write(starts + PENDING, memory.take(starts + PENDING).where(is_drawn, BLANK))

        # With no draw to count, the latest state becomes this position's.
        now, takes_over = length % RING, (latest >= 0) & follows.logical_not()
        write(entries + POSITIONS, positions.scatter(1, now, length.where(takes_over, BLANK)))
        write(starts + STATES + now, memory.take(starts + STATES + latest % RING))
        write(starts + NEWEST + now, newest)

    def _tokens_at(self, rows: Rows, positions: Tensor) -> Tensor:
        """As the kernels read them. A stateful request has no drafts."""
        inputs = self._inputs
        starts = inputs.places.select(1, START).take(self._slots(rows)).unsqueeze(1)
        ids = inputs.tokens.take((starts + positions).clamp(0, inputs.tokens.numel() - 1)).long()
        is_token = (positions >= 0) & (ids >= 0) & (ids < rows.logits.shape[1])
        return ids.where(is_token & rows.is_embedded(positions).logical_not(), -1)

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
        return self._inputs.places.select(1, MEMORY).take(self._slots(rows)).unsqueeze(1)

    @staticmethod
    def _slots(rows: Rows) -> Tensor:
        return rows.record_numbers // len(Part)


def _log_p(
    lines: Tensor, starts: Tensor, tokens: Tensor, positions: Tensor
) -> tuple[Tensor, Tensor]:
    """As bits, the log-probability that each token had at a position; and whether LOG_P had that.

    Where it did not, the bits are PENDING's.
    """
    vocab_size = (lines.shape[1] - LOG_P) // 2
    inside = tokens.clamp(0, vocab_size - 1)
    entries = starts + LOG_P + inside
    listed = (inside == tokens) & (lines.take(entries + vocab_size) == positions)
    return lines.take(entries.where(listed, starts + PENDING)), listed
