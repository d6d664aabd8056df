"""Host memory that a GPU can address, as vLLM keeps its tokens in."""

import torch


class MappedMemory:
    """Call it for so many int32 words. They last as long as it does."""

    def __init__(self, device):
        self._device, self._kept = torch.device(device), []

    def __call__(self, words):
        if self._device.type == "cpu":
            return torch.zeros(words, dtype=torch.int32)
        self._kept.append(pinned := torch.zeros(words, dtype=torch.int32, pin_memory=True))
        return torch.as_tensor(_View(pinned), device=self._device)


class _View:
    def __init__(self, pinned):
        where = {"data": (pinned.data_ptr(), False), "shape": (len(pinned),)}
        self.__cuda_array_interface__ = where | {"typestr": "<i4", "version": 2}
