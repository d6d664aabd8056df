"""The core's paths behind one signature, and the comparison with the plain definitions."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np
import torch

from samplerkit import Chain, apply
from samplerkit.runtime import self_test
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.chains import make_batch, run_batch
from samplerkit.runtime.precision import as_float32
from tests.support import definitions
from tests.support.environment import USE_GPU

# Triton's kernels run on the GPU if there is one, and else in its interpreter.
KERNEL_DEVICE = "cuda" if USE_GPU else "cpu"


def as_tensors(histories, device):
    if isinstance(histories, torch.Tensor):
        return histories.to(device)
    return [h if h is None else torch.as_tensor(h, device=device).long() for h in histories]


def plain_torch(logits, histories, chains):
    logits = logits.clone()
    with as_float32(logits) as work:
        make_batch(work, histories, chains, fuse=False).run_plain()
    return logits


def host_history(logits, histories, chains):
    """As on a GPU with the histories on the host: numba finds the tokens, and torch scatters."""
    logits = logits.clone()
    with as_float32(logits) as work:
        run_batch(work, histories, chains, fuse=False)
    return logits


@contextmanager
def on_kernels(real_sizes=USE_GPU, **changes):
    """Triton's kernels, without their test at start. `changes` are to names in `launches`."""
    from tests.support.vllm_cpu.vllm_on_cpu.fast_interpreter import speed_up

    speed_up()
    # The interpreter pays for each program, so there a row gets only two or three.
    few = {
        "FEWEST_TILES": 2,
        "WIDEST_TILE": 1 << 15,
        "HISTORY_BLOCK": 64,
        "MOST_HISTORY_PROGRAMS": 2,
    }
    changes = ({} if real_sizes else few) | changes
    with (
        patch.multiple(launches, **changes) if changes else nullcontext(),
        patch.object(self_test, "kernels_work", lambda *_: True),
        np.errstate(all="ignore"),
    ):
        yield


def triton(logits, histories, chains):
    logits = logits.to(KERNEL_DEVICE, copy=True)
    with on_kernels(), as_float32(logits) as work:
        run_batch(work, as_tensors(histories, KERNEL_DEVICE), chains, fuse=True)
    return logits.cpu()


def gpu(logits, histories, chains):
    return apply(logits.cuda(), as_tensors(histories, "cuda"), chains).cpu()


def gpu_with_host_history(logits, histories, chains):
    return apply(logits.cuda(), histories, chains).cpu()


BATCHED = (plain_torch, host_history, triton, gpu, gpu_with_host_history)
PATHS = {"host": apply} | {path.__name__: path for path in BATCHED}


def run_row(run, settings, logits, history=(), **keywords):
    logits = torch.as_tensor(logits, dtype=torch.float32)
    return run(logits[None], [list(history)], [Chain(settings, **keywords)])[0]


def define(settings, logits, history=(), **keywords):
    return definitions.Request(settings, **keywords)(logits, history)


def assert_same(actual, expected, **tolerance):
    """Equal masks and close logits."""
    tolerance = tolerance or {"rtol": 2e-4, "atol": 2e-4}
    torch.testing.assert_close(actual.float(), torch.as_tensor(expected).float(), **tolerance)
