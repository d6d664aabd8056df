"""Copies that never make the host wait for the GPU."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_into(target: Tensor, source: Tensor) -> Tensor:
    # Tensor.copy_ needs a CUDA build of torch even on the fake tensors that check this path.
    torch.ops.aten.copy_.default(target, source, target.is_cuda)
    return target


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    # A copy from pageable memory can wait for the stream.
    if device.type == "cuda" and torch.cuda.is_available():
        tensor = tensor.pin_memory()
    return copy_into(torch.empty(tensor.shape, dtype=tensor.dtype, device=device), tensor)
