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
FEWEST_TILES, WIDEST_TILE, NARROWEST_TILE = 16, 4096, 32
HISTORY_BLOCK = 1024

_OLDEST_TRITON = Version("3.4")


class Inputs(NamedTuple):
    """The batch, in the order of `entry.run_pass`'s arguments. The first two are written to.

    They are int32 unless noted. `backends/layout.py` has the formats.
    """

    # [words]: the device's copies of the histories.
    cache: Tensor
    # [lines, LOG_P + 2 * vocab]: the stateful steps' memory.
    memory: Tensor
    # [slots, context] or flat, int32 or int64: the histories, without their drafts.
    tokens: Tensor
    # [rows] each: the row's slot (int64), the position (int64) and id of the token that was fed,
    # and how many drafts end the history.
    slots: Tensor
    positions: Tensor
    input_ids: Tensor
    draft_numbers: Tensor
    # [slots]: the length that a history has once its prefill is done.
    lengths: Tensor
    # [slots, PLACE_WIDTH], int64: where a slot's history, copy and memory lie.
    places: Tensor
    # [slots + 1, record width]: the settings. The last record runs no step.
    records: Tensor
    # [words] each: the token tables on the device, and in host memory those that did not fit.
    resident_tables: Tensor
    spilled_tables: Tensor


class _Call(NamedTuple):
    """The rest of the operator's arguments."""

    body: str
    block: int
    programs: int
    warps: int
    registers: int
    first_row: int
    stage: int
    argument: int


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
    width = kernels.scratch_size(vocab_size, longest)
    # Even, so that a row's scratch can hold 64-bit words.
    width += width % 2
    chunk = min(max(SCRATCH_BYTES // (4 * width), 1), rows)
    scratch = torch.empty((chunk, width), dtype=torch.int32, device=logits.device)
    for first in range(0, rows, chunk):
        if kernels.needs_zeros:
            scratch.zero_()
        for body, split, argument, warps, registers in kernels.passes:
            block, programs = _block_and_programs(split, vocab_size, longest)
            name = f"{body.fn.__module__}:{body.fn.__name__}"
            call = _Call(name, block, programs, warps, registers, first, stage, argument)
            _run_pass(logits, scratch, *inputs, *call)


def _block_and_programs(split: Split, vocab_size: int, longest: int) -> tuple[int, int]:
    if split is Split.BY_HISTORY:
        return HISTORY_BLOCK, min(max(-(-longest // HISTORY_BLOCK), 1), MOST_HISTORY_PROGRAMS)
    tile = tile_size(vocab_size)
    return tile, -(-vocab_size // tile) if split is Split.BY_TILE else 1


@cache
def _function(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(import_module(module), function)


def _options(device: torch.device, warps: int, registers: int) -> dict[str, int]:
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return {"num_warps": warps, "maxnreg": registers} if is_nvidia else {"num_warps": warps}


def _start_kernel(logits: Tensor, scratch: Tensor, *rest: Any) -> None:
    inputs, call = Inputs(*rest[: len(Inputs._fields)]), _Call(*rest[len(Inputs._fields) :])
    grid = (call.programs, min(len(scratch), len(logits) - call.first_row))
    with torch.cuda.device_of(logits):
        _function("samplerkit.backends.gpu.entry:run_pass")[grid](
            logits,
            scratch,
            *inputs,
            logits.shape[1],
            inputs.records.shape[1],
            len(inputs.resident_tables),
            scratch.shape[1],
            call.first_row,
            call.stage,
            call.argument,
            _function(call.body),
            call.block,
            **_options(logits.device, call.warps, call.registers),
        )


_LIBRARY = torch.library.Library("samplerkit", "FRAGMENT")
_LIBRARY.define(
    "run_pass(Tensor(a!) logits, Tensor(b!) scratch, Tensor(c!) cache, Tensor(d!) memory,"
    f" Tensor {', Tensor '.join(Inputs._fields[2:])},"
    f" str body, int {', int '.join(_Call._fields[1:])}) -> ()"
)
_LIBRARY.impl("run_pass", _start_kernel, "CompositeExplicitAutograd")
_LIBRARY.impl("run_pass", lambda *_: None, "Meta")
_run_pass = torch.ops.samplerkit.run_pass.default
