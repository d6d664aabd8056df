"""Where the histories that `apply` was given lie: all on the device, or all on the host."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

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
    running = [None if it is None else chain for chain, it in zip(chains, histories, strict=True)]
    lengths = [0 if it is None else len(it) for it in histories]
    to_read = {
        row: (chain, history)
        for row, (chain, history) in enumerate(zip(running, histories, strict=True))
        if chain is not None and history is not None and chain.reads_history and lengths[row]
    }
    on_device = {
        row: _readable(history)
        for row, (_, history) in to_read.items()
        if isinstance(history, Tensor) and history.device == device
    }
    if device is None or not on_device:
        arrays = [EMPTY] * len(chains)
        for row, (chain, history) in to_read.items():
            arrays[row] = chain.reader.read(history)
        return Located(running, lengths, arrays=arrays)
    parts = [
        on_device[row]
        if row in on_device
        else upload(chain.reader.read(history).astype(np.int64), device)
        for row, (chain, history) in to_read.items()
    ]
    starts = np.zeros(len(chains), np.int64)
    tokens, starts[[*to_read]] = _joined(parts)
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


def _joined(parts: list[Tensor]) -> tuple[Tensor, list[int]]:
    """One tensor with all the histories, and where each starts. Views of a buffer need no copy."""
    if any(part.ndim != 1 for part in parts):
        raise ValueError(NOT_A_HISTORY)
    first, storage = parts[0], parts[0].untyped_storage()
    if all(
        part.untyped_storage() is storage and part.is_contiguous() and part.dtype is first.dtype
        for part in parts
    ):
        whole = first.as_strided((storage.nbytes() // first.element_size(),), (1,), 0)
        return whole, [int(part.storage_offset()) for part in parts]
    return torch.cat(parts), [*accumulate(map(len, parts[:-1]), initial=0)]
