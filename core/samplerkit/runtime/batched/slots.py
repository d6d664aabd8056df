"""Slots whose rows run as one batch, with tokens and a row layout that only the device has."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.layout import BEFORE_STEPS, PLACE_WIDTH, START
from samplerkit.backends.plain.transfer import upload, write_rows
from samplerkit.reply.parts import Part
from samplerkit.runtime.batched import history_cache, launches, table_pool
from samplerkit.runtime.batched.batch import Batch
from samplerkit.runtime.batched.record_format import record_format
from samplerkit.runtime.batched.slot_memory import MOST_SAVED, MemoryLines, SlotMemory
from samplerkit.runtime.batched.slot_table import SlotTable
from samplerkit.runtime.batched.table import Stage
from samplerkit.runtime.before_steps import prepare
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.precision import as_float32
from samplerkit.runtime.slots import Slots, StepRows
from samplerkit.steps import Step
from samplerkit.steps.registry import registry

# For the records, the places and the rows' parts. The rest is scratch for small batches.
_SMALL_BYTES = 4 << 20
# The allocator rounds each of those up.
_ROUNDING_BYTES = 4096


@dataclass
class SlotBatch(Batch):
    chains: list[Chain | None]
    changed: set[int]

    def memory(self, step: Step, stage: int) -> SlotMemory:
        return SlotMemory(self.inputs, is_followed=self.table.format.fuse)

    def chain_of(self, record: int) -> Chain | None:
        return self.chains[record // len(Part)]

    def fail(self, record: int, step: Step, error: Exception) -> None:
        super().fail(record, step, error)
        self.changed.add(record // len(Part))


class _Schedule(NamedTuple):
    """What a step does for one list of slots. It holds until the list or a slot's chain changes."""

    present: bytes
    stages: list[Stage]
    # Whether the kernels have work before the steps.
    prepares: bool
    # The slots for which the host does that work, and so waits for the device.
    prepared_on_host: set[int]
    # The slots that read histories, and their places among all; or None for all of them.
    reading: Ids
    among_present: Ids | None


class BatchedSlots(Slots[int]):
    """`fuse` says whether to use the Triton kernels. The first request takes the device memory."""

    def __init__(
        self,
        tokens: Tensor,
        lengths: Tensor,
        vocab_size: int,
        most_drafts: int,
        host_memory: table_pool.HostMemory,
        fuse: bool,
    ) -> None:
        super().__init__(tokens, lengths, MOST_SAVED)
        self._device, self._most_drafts = lengths.device, most_drafts
        self._host_memory, self._fuse = host_memory, fuse
        self._places = np.zeros((len(tokens) + 1, PLACE_WIDTH), np.int64)
        self._sent_places = self._places.copy()
        self._places[:-1, START] = np.arange(len(tokens)) * tokens.shape[1]
        self._memory = MemoryLines(self._places, vocab_size, host_memory)
        self._reads_history = np.zeros(len(tokens), bool)
        self._expected_lengths = np.zeros(len(tokens), np.int64)
        # The slots whose chains the device does not know of yet.
        self._changed: set[int] = set()
        self._prepared_on_device = np.zeros(len(tokens), bool)
        self._prepared_on_host = np.zeros(len(tokens), bool)
        self._schedule: _Schedule | None = None
        # For each slot of the schedule that reads: the length that its copy was made for.
        self._room: Ids | None = None

        self._most_rows, self._part_rows = len(tokens) * (1 + most_drafts), 0
        records = (len(tokens) * len(Part) + 1) * record_format(registry(), fuse).idle.nbytes
        small = records + self._places.nbytes + 8 * self._most_rows + _ROUNDING_BYTES
        self._scratch_words = max(_SMALL_BYTES - small, 0) // 4
        self._lasting_bytes = (
            history_cache.CACHE_BYTES + table_pool.POOL_BYTES + max(small, _SMALL_BYTES)
        )

    def assign(self, slot: int, chain: Chain | None) -> None:
        if chain is not None:
            if chain.recipe.watch is not None:
                raise ValueError("the watchers need histories on the host: set runs_guard")
            self._expected_lengths[slot] = chain.prompt_length
        if chain is not None or self.chains[slot] is not None:
            self._changed.add(slot)
        super().assign(slot, chain)

    def _apply(self, logits: Tensor, rows: StepRows) -> None:
        with as_float32(logits) as work:
            moved = self._memory.fit(logits.shape[1])
            changed = self._update() if self._changed else []
            schedule, present = self._schedule, rows.present.tobytes()
            if schedule is None or schedule.present != present:
                schedule = self._schedule = self._make_schedule(rows.present)
            longest, grown = self._follow_histories(schedule, rows.length_bounds)
            if changed or moved or grown:
                self._send_places(changed)
            if logits.shape[0] > self._part_rows:
                self._make_parts(max(logits.shape[0], self._most_rows))
            inputs = self._inputs(rows, self._found_parts if schedule.prepares else self._no_parts)
            if schedule.prepares:
                self._before_steps(work, inputs, 0)
            if schedule.prepared_on_host:
                inputs = self._prepare_on_host(work, rows, schedule.prepared_on_host, inputs)
            batch = SlotBatch(work, self._table, inputs, longest, self.chains, self._changed)
            batch.run(schedule.stages, 1 + self._most_drafts)

    def _update(self) -> list[int]:
        """Returns the slots that had changed."""
        changed = {slot: self.chains[slot] for slot in self._changed}
        self._table.update(changed)
        self._cache.drop(np.array([*changed]))
        for slot, chain in changed.items():
            acts = chain is not None and chain.acts_before_steps
            has_failed = chain is not None and chain.error is not None
            has_state = chain is not None and chain.stateful
            self._prepared_on_device[slot] = self._fuse and (acts or has_state)
            self._prepared_on_host[slot] = has_failed or (acts and not self._fuse)
            self._reads_history[slot] = chain is not None and chain.recipe.has_history_step
        self._changed.clear()
        self._schedule = None
        return [*changed]

    def _make_schedule(self, present: Ids) -> _Schedule:
        reads, self._room = self._reads_history[present], None
        return _Schedule(
            present.tobytes(),
            self._table.stages(present),
            bool(self._prepared_on_device[present].any()),
            set(present[self._prepared_on_host[present]].tolist()),
            present[reads],
            None if reads.all() else np.flatnonzero(reads),
        )

    def _follow_histories(self, schedule: _Schedule, bounds: Ids | None) -> tuple[int, bool]:
        """A bound on the lengths that steps will read, and whether a history's copy has moved."""
        slots, expected = schedule.reading, self._expected_lengths
        if not len(slots):
            return 0, False
        if bounds is None:
            expected[slots] += 1 + self._most_drafts
            bounds = expected[slots]
            longest = self._tokens.shape[1] + self._most_drafts
        else:
            if schedule.among_present is not None:
                bounds = bounds[schedule.among_present]
            longest = int(bounds[bounds.argmax()]) + self._most_drafts
        if self._room is not None and not np.count_nonzero(bounds > self._room):
            return longest, False
        expected[slots] = np.maximum(expected[slots], bounds)
        has_moved = self._cache.make_room(slots, expected[slots])
        self._room = self._cache.asked[slots]
        return longest, has_moved

    def _send_places(self, changed: list[int]) -> None:
        """Sending a place resets its PARTS_READ, so only those that have changed are sent."""
        moved = np.flatnonzero(self._places != self._sent_places) // PLACE_WIDTH
        slots = [*{*changed, *moved.tolist()}]
        write_rows(self._device_places, self._places, slots)
        self._sent_places[slots] = self._places[slots]

    def _inputs(self, rows: StepRows, parts: Tensor) -> launches.Inputs:
        table, cache, lines = self._table, self._cache.words, self._memory.lines
        return launches.Inputs(
            cache=cache,
            memory=cache if lines is None else lines,
            parts=parts,
            places=self._device_places,
            tokens=self._tokens,
            # Engines differ in these types, and each other type would be compiled anew.
            slots=_as(rows.slots, torch.int64),
            positions=_as(rows.positions, torch.int64),
            input_ids=_as(rows.input_ids, torch.int32),
            draft_numbers=_as(rows.draft_numbers, torch.int32),
            lengths=_as(self._lengths, torch.int32),
            records=table.records,
            resident_tables=table.resident_tables,
            spilled_tables=table.spilled_tables,
        )

    def _prepare_on_host(
        self, logits: Tensor, rows: StepRows, slots: set[int], inputs: launches.Inputs
    ) -> launches.Inputs:
        parts = np.zeros(len(logits), np.int32)
        for row, chain, history in self._sampled(rows, slots):
            parts[row] = prepare(logits.select(0, row), history, chain)
        # With the kernels, only a chain that has failed comes here, and that has no parts.
        return inputs if self._fuse else inputs._replace(parts=upload(parts, self._device))

    def _save_state(self, slot: int, chain: Chain) -> int:
        # Its place changes, and so the device must hear of it.
        self._changed.add(slot)
        return self._memory.save(slot, self._tokens.select(0, slot))

    def _load_state(self, slot: int, chain: Chain, state: int | None) -> None:
        self._memory.load(slot, state)

    def _make_parts(self, rows: int) -> None:
        """One tensor for the pass before the steps to write, and one that stays zero."""
        self._found_parts, self._no_parts = self._zeros(rows), self._zeros(rows)
        self._part_rows = rows

    def _zeros(self, words: int) -> Tensor:
        return torch.zeros(words, dtype=torch.int32, device=self._device)

    @cached_property
    def _table(self) -> SlotTable:
        scratch = self._zeros(self._scratch_words)
        return SlotTable(len(self.chains), self._device, self._fuse, self._pool, scratch)

    @cached_property
    def _before_steps(self) -> launches.Launcher:
        from samplerkit.runtime.batched.before_steps_kernels import KERNELS

        return self._table.launcher(KERNELS, BEFORE_STEPS)

    @cached_property
    def _device_places(self) -> Tensor:
        return torch.zeros(self._places.shape, dtype=torch.int64, device=self._device)

    @cached_property
    def _cache(self) -> history_cache.HistoryCache:
        return history_cache.HistoryCache(self._places, self._device)

    @cached_property
    def _pool(self) -> table_pool.TablePool:
        return table_pool.TablePool(self._device, self._host_memory)


def _as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Asking torch for the type that a tensor already has takes longer than this."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)
