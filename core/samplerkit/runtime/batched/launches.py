"""Launching Triton passes, through a torch operator so that tracing and fake tensors see them."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from packaging.version import Version
from torch import Tensor

from samplerkit.backends.gpu.passes import MOST_HISTORY_PROGRAMS, Kernels, Split
from samplerkit.steps import Step

# No step allocates more than this at a time. A larger batch is taken in several chunks.
SCRATCH_BYTES = 96 << 20
FEWEST_TILES, WIDEST_TILE, NARROWEST_TILE = 16, 8192, 32
HISTORY_BLOCK = 1024

_OLDEST_TRITON = Version("3.4")


class Inputs(NamedTuple):
    """The batch, in the order of `entry.run_pass`'s arguments. The first three are written to."""

    counters: Tensor
    cache: Tensor
    memory: Tensor
    tokens: Tensor
    slots: Tensor
    positions: Tensor
    input_ids: Tensor
    draft_numbers: Tensor
    lengths: Tensor
    places: Tensor
    records: Tensor
    near: Tensor
    far: Tensor


@cache
def has_triton(device: torch.device) -> bool:
    if device.type not in ("cuda", "xpu") or find_spec("triton") is None:
        return False
    return Version(import_module("triton").__version__) >= _OLDEST_TRITON


def kernels_of(step: Step) -> Kernels | None:
    return getattr(step.kernels("gpu"), "KERNELS", None)


def tile_size(vocab_size: int) -> int:
    """It depends on nothing else, so that a row's sums are the same in any batch."""
    tile = WIDEST_TILE
    while tile > NARROWEST_TILE and tile * (FEWEST_TILES - 1) >= vocab_size:
        tile //= 2
    return tile


def launch(kernels: Kernels, logits: Tensor, inputs: Inputs, stage: int, longest: int) -> None:
    rows, vocab_size = logits.shape
    # Even, so that a row's scratch can hold 64-bit words.
    width = kernels.scratch_size(vocab_size, longest) + 1 & ~1
    chunk = min(max(SCRATCH_BYTES // (4 * width), 1), rows)
    scratch = torch.empty((chunk, width), dtype=torch.int32, device=logits.device)
    for first in range(0, rows, chunk):
        if kernels.needs_zeros:
            scratch.zero_()
        for body, split in kernels.passes:
            if split is Split.BY_TILE:
                block = tile_size(vocab_size)
                programs = -(-vocab_size // block)
            else:
                block = HISTORY_BLOCK
                programs = min(max(-(-longest // block), 1), MOST_HISTORY_PROGRAMS)
            name = f"{body.fn.__module__}:{body.fn.__name__}"
            _run_pass(logits, scratch, *inputs, name, block, programs, first, stage)


@cache
def _function(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(import_module(module), function)


def _options(device: torch.device) -> dict[str, int]:
    # With more registers, which `scan` would take for its rare work, only one program fits an SM.
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return {"num_warps": 8} | ({"maxnreg": 128} if is_nvidia else {})


def _start_kernel(logits: Tensor, scratch: Tensor, *rest: Any) -> None:
    inputs, (name, block, programs, first, stage) = Inputs(*rest[:-5]), rest[-5:]
    grid = (programs, min(len(scratch), len(logits) - first))
    sizes = (logits.shape[1], inputs.records.shape[1], len(inputs.near), scratch.shape[1])
    with torch.cuda.device_of(logits):
        _function("samplerkit.backends.gpu.entry:run_pass")[grid](
            logits,
            scratch,
            *inputs,
            *sizes,
            first,
            stage,
            _function(name),
            block,
            **_options(logits.device),
        )


_LIBRARY = torch.library.Library("samplerkit", "FRAGMENT")
_LIBRARY.define(
    "run_pass(Tensor(a!) logits, Tensor(b!) scratch, Tensor(c!) counters, Tensor(d!) cache,"
    f" Tensor(e!) memory, Tensor {', Tensor '.join(Inputs._fields[3:])},"
    " str body, int block, int programs, int first_row, int stage) -> ()"
)
_LIBRARY.impl("run_pass", _start_kernel, "CompositeExplicitAutograd")
_LIBRARY.impl("run_pass", lambda *_: None, "Meta")
_run_pass = torch.ops.samplerkit.run_pass.default
