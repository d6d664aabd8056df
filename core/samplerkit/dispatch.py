"""`apply`: takes any logits tensor and sends it down the path for its device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from samplerkit.device.requests import run_requests
from samplerkit.device.transfer import copy_into
from samplerkit.host.row import run_rows

if TYPE_CHECKING:
    from samplerkit.arrays import Histories
    from samplerkit.chain import Chain


def apply(
    logits: Tensor,
    histories: Histories,
    chains: Sequence[Chain | None],
    inplace: bool = False,
) -> Tensor:
    """Run each row of `logits` [rows, vocab] through its chain. None leaves a row alone.

    A history holds all of the request's tokens, prompt and newest token included. The result is
    a new tensor, or with `inplace` the one that was given.
    """
    # Each call into torch costs microseconds here, so there are as few as can be.
    shape, dtype, on_host = logits.shape, logits.dtype, logits.is_cpu
    if on_host and isinstance(histories, Tensor):
        histories = histories.numpy() if histories.is_cpu else histories.cpu().numpy()
    if len(shape) != 2 or not shape[1] or not dtype.is_floating_point:
        raise ValueError(f"logits should be floats, [rows, vocab]; got {dtype} {[*shape]}")
    if not shape[0] == len(chains) == len(histories):
        raise ValueError(
            f"logits has {shape[0]} rows, histories {len(histories)} and chains {len(chains)}"
        )
    if not inplace:
        # A copy made in inference mode could not be written to outside it.
        with torch.inference_mode(False):
            logits = logits.detach().clone(memory_format=torch.contiguous_format)
    elif shape[0] > 1 and logits.stride(0) == 0:
        raise ValueError("the rows of logits share their memory, so inplace cannot be used")

    if on_host and dtype is torch.float32:
        array = logits.numpy(force=logits.requires_grad)
        if array.strides[1] == array.itemsize:
            run_rows(array, histories, chains)
            return logits
    if any(chain is not None and chain.steps for chain in chains):
        with as_float32(logits) as work:
            if on_host:
                run_rows(work.numpy(), histories, chains)
            else:
                run_requests(work, histories, chains)
    return logits


@contextmanager
def as_float32(logits: Tensor) -> Iterator[Tensor]:
    """Contiguous float32 logits to edit. The edits land in `logits`."""
    with torch.inference_mode():
        if logits.dtype is torch.float32 and logits.is_contiguous():
            yield logits
            return
        work = logits.to(torch.float32, memory_format=torch.contiguous_format, copy=True).detach()
        yield work
        if logits.dtype is torch.float64:
            work = logits.where(work == logits.float(), work)
        elif logits.dtype is not torch.float32:
            # A live token must not overflow into a masked one.
            largest = torch.finfo(logits.dtype).max
            work = work.clamp(-largest, largest).where(work.isfinite(), work)
        copy_into(logits, work)
