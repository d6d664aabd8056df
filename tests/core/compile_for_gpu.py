"""Compile the Triton kernels for a GPU that is not there: `python -m ... BACKEND ARCH WARP`.

A stand-in driver names the target, and each launch stops after `triton.compile`. So the argument
types and specialisations are those of real launches. It prints what was compiled, and when.
"""

import functools
import json
import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from samplerkit import Chain
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.slots import StepRows
from samplerkit.steps.registry import registry

VOCAB = 128_256


def binaries():
    from samplerkit.runtime.batched import fused_kernel, launches, mirror_kernel

    kernels = [launches.history_kernel_of(step) for step in registry().steps]
    kernels += [fused_kernel.fused_kernel, mirror_kernel.mirror_kernel]
    return {
        kernel.__module__: [len(built.kernel) for built in kernel.device_caches[0][0].values()]
        for kernel in kernels
        if kernel is not None
    }


def serve(slots):
    """Batches of several sizes, orders and alignments."""
    for rows in (1, 3, 16):
        settings = {"dry_multiplier": 1, "top_p": 0.5, "presence_penalty": 1, "top_k": rows}
        order = ["top_p", "dry", "top_k", "penalties"][-rows:]
        slots.assign(rows - 1, Chain(settings | {"order": order}))
        longs = torch.zeros(rows + 1, dtype=torch.int64)
        ints = longs.int()
        step = StepRows(np.arange(rows), longs[1:], longs[1:], ints[1:], ints[1:])
        slots.apply(torch.zeros(rows, VOCAB), step)


def main(backend, arch, warp_size):
    target = GPUTarget(backend, int(arch) if arch.isdigit() else arch, int(warp_size))
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.__getitem__ = lambda kernel, grid: functools.partial(
        kernel.run, grid=grid, warmup=True
    )
    # No kernel runs, so nothing would fill the tensors that the torch code goes on to read.
    torch.Tensor.new_empty = torch.Tensor.new_zeros

    tokens = torch.zeros((16, 4096), dtype=torch.int32)
    slots = DeviceSlots(tokens, tokens[:, 0].clone(), tokens.clone(), VOCAB, 0, stateful=True)
    at_start = binaries()
    serve(slots)
    print(json.dumps({"at start": at_start, "after serving": binaries()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
