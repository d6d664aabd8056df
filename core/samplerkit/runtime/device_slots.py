"""Slots on a GPU, within memory that the engine has allowed for."""

import torch
from torch import Tensor

from samplerkit.runtime import self_test
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.batch import BYTES_PER_LOGIT
from samplerkit.runtime.batched.slots import BatchedSlots
from samplerkit.runtime.batched.table_pool import HostMemory
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.slots import StepRows


class DeviceSlots(BatchedSlots):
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
        host_memory: HostMemory,
        is_profiled: bool = False,
    ) -> None:
        fuse = self_test.kernels_work(lengths.device, vocab_size)
        super().__init__(tokens, lengths, vocab_size, most_drafts, host_memory, fuse)
        widest = BYTES_PER_LOGIT * (vocab_size + tokens.shape[1] + most_drafts)
        self._scratch_bytes = max(launches.SCRATCH_BYTES, widest)
        self._awaits_profiling = is_profiled
        # Given back to torch's allocator at the first request, which then draws on it. What is
        # made only then is also out of reach of an engine that discards its memory to sleep.
        held = self._lasting_bytes + (0 if is_profiled else self._scratch_bytes)
        self._reserve: Tensor | None = self._bytes(held)

    def assign(self, slot: int, chain: Chain | None) -> None:
        if chain is not None:
            self._reserve = None
        super().assign(slot, chain)

    def apply(self, logits: Tensor, rows: StepRows) -> None:
        if self._awaits_profiling:
            self._awaits_profiling = False
            # Allocated and dropped, so that the engine's peak includes a step's scratch.
            self._bytes(self._scratch_bytes)
        super().apply(logits, rows)

    def _bytes(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self._device)
