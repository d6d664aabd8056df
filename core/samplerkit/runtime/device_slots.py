"""Slots whose tokens and row layout exist only on the GPU. Scratch is reserved at start."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from samplerkit.backends.layout import LAYOUT_WIDTH
from samplerkit.backends.plain.transfer import copy_into, upload
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.batch import CHUNK_BYTES_PER_LOGIT, CHUNK_LOGITS, Batch
from samplerkit.runtime.batched.slot_memory import SavedState, SlotMemory
from samplerkit.runtime.batched.table import Table
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.precision import as_float32
from samplerkit.runtime.slots import Slots, StepRows
from samplerkit.runtime.warmup import chain_of_every_kernel
from samplerkit.steps import Step

# A saved state is four small tensors.
_MOST_SAVED = 1024


@dataclass
class SlotBatch(Batch):
    owner: DeviceSlots

    def marks(self) -> Tensor:
        return self.owner.marks

    def memory(self, stage: int) -> SlotMemory:
        return self.owner.memory

    def run_in_torch(self, step: Step, stage: int, most_rows: int) -> None:
        # torch's allocator keeps the freed block, and serves these steps' temporaries from it.
        self.owner.reserve = None
        super().run_in_torch(step, stage, most_rows)

    def fail(self, slot: int, step: Step, error: Exception) -> None:
        super().fail(slot, step, error)
        self.owner.changed.add(slot)


class DeviceSlots(Slots[SavedState]):
    """`mirror` has the shape of `tokens`, and takes a copy of the histories that we read.

    The engine's buffer may lie across PCIe, lacks the draft tokens, and has 0 for an embedding.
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
        super().__init__(tokens, lengths, _MOST_SAVED)
        device = self._device = lengths.device
        self.mirror = mirror
        self._stateful = stateful
        self._allocate(vocab_size)
        self.reserve: Tensor | None = None
        self._mirrored = torch.zeros(len(tokens), dtype=torch.int64, device=device)
        self._rows_per_slot = 1 + most_drafts
        # The slots whose chains the device's table does not reflect yet.
        self.changed: set[int] = set()
        self._table = Table([], device, fuse=True)

        self._warm_up(vocab_size)
        size = max(CHUNK_LOGITS, vocab_size) * CHUNK_BYTES_PER_LOGIT
        self.reserve = torch.empty(size, dtype=torch.uint8, device=device)

    def assign(self, slot: int, chain: Chain | None) -> None:
        if chain is not None and chain.settings.loop_guard:
            raise ValueError("the loop guard needs histories on the host: set runs_guard")
        if chain is not None or self.chains[slot] is not None:
            self.changed.add(slot)
        super().assign(slot, chain)

    def _apply(self, logits: Tensor, rows: StepRows) -> None:
        if logits.shape[1] != self.marks.shape[1]:
            self._allocate(logits.shape[1])
        if self.changed:
            self._update_table()
        layout, records = rows.slots.new_empty((len(logits), LAYOUT_WIDTH)), self._table.records
        launches.mirror_rows(
            *(layout, self.mirror, self._mirrored, self._tokens, self._lengths, records),
            *(rows.slots, rows.positions, rows.input_ids, rows.draft_numbers, records.shape[1]),
        )
        with as_float32(logits) as work:
            batch = SlotBatch(work, self._table, layout, self.mirror, self.mirror.shape[1], self)
            batch.run(rows.present, self._rows_per_slot)

    def _allocate(self, width: int) -> None:
        """At start, and once more if the logits turn out not to have the vocabulary's width."""
        self.marks = launches.new_marks(len(self.mirror), width, self._device)
        self.memory = SlotMemory(self.mirror, width if self._stateful else 0, self._device)

    def _update_table(self) -> None:
        self._table = Table(self.chains.copy(), self._device, fuse=True, previous=self._table)
        # An engine that went to sleep may have discarded the contents.
        self.marks.zero_()
        self._mirrored.index_fill_(0, upload(np.array([*self.changed]), self._device), 0)
        for slot in self.changed:
            if (chain := self.chains[slot]) is not None and chain.embedded is not None:
                prompt = self._tokens.select(0, slot).narrow(0, 0, len(chain.embedded))
                prompt = prompt.masked_fill(upload(chain.embedded, self._device), -1)
                copy_into(self.mirror.select(0, slot).narrow(0, 0, len(prompt)), prompt)
                self._mirrored.select(0, slot).fill_(len(prompt))
        self.changed.clear()

    def _save_state(self, slot: int, chain: Chain) -> SavedState:
        return self.memory.save(slot, self._tokens.select(0, slot))

    def _load_state(self, slot: int, chain: Chain, state: SavedState | None) -> None:
        self.memory.load(slot, state)

    def _warm_up(self, vocab_size: int) -> None:
        logits = torch.zeros((1, vocab_size), dtype=torch.float32, device=self._device)
        zero = torch.zeros(1, dtype=torch.int64, device=self._device)
        self.assign(0, chain_of_every_kernel(mirostat_mode=2 if self._stateful else 0))
        self.apply(logits, StepRows(np.zeros(1, np.int64), zero, zero, zero.int(), zero.int()))
        self.assign(0, None)
