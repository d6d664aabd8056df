"""Copies that never make the host wait for the GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_into(target: Tensor, source: Tensor) -> Tensor:
    # Tensor.copy_ needs a CUDA build of torch even on the fake tensors that check this path.
    torch.ops.aten.copy_.default(target, source, target.is_cuda)
    return target


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    tensor = _staged(array, device)
    if device.type == "cpu":
        return tensor
    return copy_into(torch.empty(tensor.shape, dtype=tensor.dtype, device=device), tensor)


def write(target: Tensor, start: int, array: NDArray[Any]) -> int:
    """Copy `array` into `target` from `start` on. Returns where it ends."""
    copy_into(target.narrow(0, start, len(array)), _staged(array, target.device))
    return start + len(array)


def write_rows(target: Tensor, source: NDArray[Any], rows: Sequence[int]) -> None:
    """Copy these distinct rows of `source`, and no others. Adjacent ones take a single copy."""
    if not rows:
        return
    first, end = min(rows), max(rows) + 1
    if end - first == len(rows):
        write(target, first, source[first:end])
    else:
        numbers = np.array(rows, np.int64)
        target.index_copy_(
            0, upload(numbers, target.device), upload(source[numbers], target.device)
        )


def _staged(array: NDArray[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    # A copy from pageable memory can wait for the stream.
    return tensor.pin_memory() if device.type == "cuda" else tensor
