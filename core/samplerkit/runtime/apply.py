"""`apply`: takes any logits tensor and sends it down the path for its device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from samplerkit.arrays import Floats, Histories
from samplerkit.runtime import self_test
from samplerkit.runtime.batched.chains import run_batch
from samplerkit.runtime.before_steps import prepare
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.precision import as_float32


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

    if any(chain is not None and chain.acts_before_steps for chain in chains):
        chains = [
            chain.in_part(prepare(logits.detach().select(0, row), histories[row], chain))
            if chain is not None and chain.acts_before_steps
            else chain
            for row, chain in enumerate(chains)
        ]
    if on_host and dtype is torch.float32:
        array = logits.numpy(force=logits.requires_grad)
        if array.strides[1] == array.itemsize:
            _row_runner()(array, histories, chains)
            return logits
    if any(chain is not None and chain.steps for chain in chains):
        with as_float32(logits) as work:
            if on_host:
                _row_runner()(work.numpy(), histories, chains)
            else:
                run_batch(work, histories, chains, self_test.kernels_work(work.device, shape[1]))
    return logits


@cache
def _row_runner() -> Callable[[Floats, Histories, Sequence[Chain | None]], None]:
    """Loading numba takes a second, which a process with its logits on a GPU may never need."""
    from samplerkit.runtime.rowwise import run_rows

    return run_rows
