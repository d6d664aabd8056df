"""Where the histories that `apply` was given lie: all on the device, or all on the host."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Histories, Ids
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.history import EMPTY, NOT_A_HISTORY

_KERNEL_TYPES = (torch.int32, torch.int64)


class Located(NamedTuple):
    """Each has an entry for every row."""

    # None for a row that lacks a chain or a history.
    chains: Sequence[Chain | None]
    lengths: Sequence[int]
    # Either one tensor with the histories, and where each starts;
    tokens: Tensor | None = None
    starts: Sequence[int] | Ids = ()
    # or arrays, which are empty where no step reads them.
    arrays: Sequence[Ids] = ()


def locate(
    histories: Histories, chains: Sequence[Chain | None], device: torch.device | None
) -> Located:
    """`device` is where the kernels can read histories, if there are kernels."""
    if isinstance(histories, Tensor):
        if histories.device != device:
            histories = histories.cpu().numpy()
        elif histories.ndim == 2 and histories.numel():
            return _in_one_tensor(_readable(histories), chains)
        else:
            histories = histories.unbind()
    running, lengths = [*chains], [0] * len(chains)
    on_device: dict[int, Tensor] = {}
    on_host: dict[int, Ids] = {}
    for row, (chain, history) in enumerate(zip(chains, histories, strict=True)):
        if chain is None or history is None:
            running[row] = None
        elif chain.reads_history and isinstance(history, Tensor) and history.device == device:
            if history.ndim != 1:
                raise ValueError(NOT_A_HISTORY)
            # A tensor's `len` takes several times as long.
            if length := history.numel():
                lengths[row], on_device[row] = length, history
        elif length := len(history):
            lengths[row] = length
            if chain.reads_history:
                on_host[row] = chain.reader.read(history)
    if device is None or not on_device:
        arrays = [on_host.get(row, EMPTY) for row in range(len(chains))]
        return Located(running, lengths, arrays=arrays)
    for row, ids in on_host.items():
        on_device[row] = upload(ids.astype(np.int64), device)
    starts = np.zeros(len(chains), np.int64)
    tokens, starts[[*on_device]] = _joined([*on_device.values()])
    return Located(running, lengths, tokens, starts)


def _in_one_tensor(histories: Tensor, chains: Sequence[Chain | None]) -> Located:
    if histories.stride(1) != 1:
        histories = histories.contiguous()
    (rows, length), stride = histories.shape, histories.stride(0)
    tokens = histories.as_strided(((rows - 1) * stride + length,), (1,))
    return Located(chains, [length] * rows, tokens, np.arange(rows) * stride)


def _readable(history: Tensor) -> Tensor:
    if history.dtype in _KERNEL_TYPES:
        return history
    if history.is_floating_point():
        raise ValueError(NOT_A_HISTORY)
    return history.long()


def _joined(parts: list[Tensor]) -> tuple[Tensor, list[Any]]:
    """One tensor with all the histories, and where each starts. Views of a buffer need no copy."""
    first, storage, dtype = parts[0], parts[0].untyped_storage(), parts[0].dtype
    if dtype in _KERNEL_TYPES and all(
        part.untyped_storage() is storage and part.is_contiguous() and part.dtype is dtype
        for part in parts
    ):
        whole = first.as_strided((storage.nbytes() // first.element_size(),), (1,), 0)
        return whole, [*map(Tensor.storage_offset, parts)]
    starts = accumulate(map(Tensor.numel, parts[:-1]), initial=0)
    return torch.cat([*map(_readable, parts)]), [*starts]
