"""Slots whose tokens and row layout exist only on the GPU."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from samplerkit.backends.layout import EMBEDDED_TABLE, PLACE_WIDTH, START
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime import self_test
from samplerkit.runtime.batched import history_cache, launches, table_pool
from samplerkit.runtime.batched.batch import BYTES_PER_LOGIT, Batch
from samplerkit.runtime.batched.slot_memory import MemoryLines, SlotMemory
from samplerkit.runtime.batched.table import Table
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.precision import as_float32
from samplerkit.runtime.slots import Slots, StepRows
from samplerkit.steps import Step
from samplerkit.text.token_set import token_set

# A saved state takes the allocator's smallest block, 512 bytes.
_MOST_SAVED = 1024
# For those, the records and the places. The last two are there twice while they are replaced.
_SMALL_BYTES = 4 << 20


@dataclass
class SlotBatch(Batch):
    changed: set[int]

    def memory(self, step: Step, stage: int) -> SlotMemory:
        return SlotMemory(self.inputs, self.sampling_slots)

    def fail(self, slot: int, step: Step, error: Exception) -> None:
        super().fail(slot, step, error)
        self.changed.add(slot)


class DeviceSlots(Slots[Tensor]):
    """`host_memory(words)` makes int32 host memory that the device can address, and keeps it.

    `is_profiled` says that the engine first calls `apply` while it measures its peak memory. If it
    does not, the scratch is held from the start too.
    """

    def __init__(
        self,
        tokens: Tensor,
        lengths: Tensor,
        vocab_size: int,
        most_drafts: int,
        host_memory: table_pool.HostMemory,
        is_profiled: bool = False,
    ) -> None:
        super().__init__(tokens, lengths, _MOST_SAVED)
        self._device, self._most_drafts, self._host_memory = (
            lengths.device,
            most_drafts,
            host_memory,
        )
        self._fuse = self_test.kernels_work(self._device, vocab_size)
        self._places = np.zeros((len(tokens) + 1, PLACE_WIDTH), np.int64)
        self._places[:-1, START] = np.arange(len(tokens)) * tokens.shape[1]
        self._memory = MemoryLines(self._places, vocab_size, host_memory)
        self._reads_history = np.zeros(len(tokens), bool)
        self._expected_lengths = np.zeros(len(tokens), np.int64)
        # The slots whose chains the device does not know of yet.
        self._changed: set[int] = set()

        widest = BYTES_PER_LOGIT * (vocab_size + tokens.shape[1] + most_drafts)
        self._scratch_bytes = max(launches.SCRATCH_BYTES, widest)
        lasting = history_cache.CACHE_BYTES + table_pool.POOL_BYTES + _SMALL_BYTES
        # Given back to torch's allocator at the first request, which then draws on it. What is
        # made only then is also out of reach of an engine that discards its memory to sleep.
        self._reserve: Tensor | None = self._bytes(
            lasting + (not is_profiled) * self._scratch_bytes
        )
        self._shows_scratch = is_profiled

    def assign(self, slot: int, chain: Chain | None) -> None:
        if chain is not None:
            if chain.recipe.watch is not None:
                raise ValueError("the watchers need histories on the host: set runs_guard")
            if chain.embedded is not None:
                embedded = token_set(np.flatnonzero(chain.embedded))
                chain.tables = {**chain.tables, EMBEDDED_TABLE: embedded}
            self._reserve = None
            self._expected_lengths[slot] = chain.prompt_length
        if chain is not None or self.chains[slot] is not None:
            self._changed.add(slot)
        self._reads_history[slot] = any(
            step.reads_history for step in (chain.steps if chain else ())
        )
        super().assign(slot, chain)

    def apply(self, logits: Tensor, rows: StepRows) -> None:
        if self._shows_scratch:
            self._shows_scratch = False
            self._bytes(self._scratch_bytes)
        super().apply(logits, rows)

    def _apply(self, logits: Tensor, rows: StepRows) -> None:
        moved = self._memory.fit(logits.shape[1]) or bool(self._changed)
        if self._changed:
            self._table = Table(self.chains.copy(), self._device, self._fuse, self._pool)
            self._cache.drop(np.array([*self._changed]))
            self._changed.clear()
        longest, grown = self._follow_histories(rows)
        if moved or grown:
            # A copy, since on a CPU the tensor would share the array.
            self._device_places = upload(self._places.copy(), self._device)
        table, cache, lines = self._table, self._cache.words, self._memory.lines
        inputs = launches.Inputs(
            cache=cache,
            memory=cache if lines is None else lines,
            tokens=self._tokens,
            # Engines differ in these types, and each other type would be compiled anew.
            slots=rows.slots.long(),
            positions=rows.positions.long(),
            input_ids=rows.input_ids.int(),
            draft_numbers=rows.draft_numbers.int(),
            lengths=self._lengths.int(),
            places=self._device_places,
            records=table.records,
            resident_tables=table.resident_tables,
            spilled_tables=table.spilled_tables,
        )
        with as_float32(logits) as work:
            batch = SlotBatch(work, table, inputs, longest, self._changed)
            batch.run(rows.present, 1 + self._most_drafts)

    def _follow_histories(self, rows: StepRows) -> tuple[int, bool]:
        """A bound on the lengths that steps will read, and whether a history's copy has moved."""
        reads = self._reads_history[rows.present]
        if not reads.any():
            return 0, False
        slots, expected = rows.present[reads], self._expected_lengths
        if rows.length_bounds is None:
            longest = self._tokens.shape[1]
            expected[slots] += 1 + self._most_drafts
        else:
            longest = int((bounds := rows.length_bounds[reads]).max())
            expected[slots] = np.maximum(expected[slots], bounds)
        return longest + self._most_drafts, self._cache.make_room(slots, expected[slots])

    def _save_state(self, slot: int, chain: Chain) -> Tensor:
        # Its place changes, and so the device must hear of it.
        self._changed.add(slot)
        return self._memory.save(slot, self._tokens.select(0, slot))

    def _load_state(self, slot: int, chain: Chain, state: Tensor | None) -> None:
        self._memory.load(slot, state)

    def _bytes(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    @cached_property
    def _cache(self) -> history_cache.HistoryCache:
        return history_cache.HistoryCache(self._places, self._device)

    @cached_property
    def _pool(self) -> table_pool.TablePool:
        return table_pool.TablePool(self._device, self._host_memory)
