"""Launching a stage's Triton passes, with all that can be worked out ahead of the step."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from packaging.version import Version
from torch import Tensor

from samplerkit.backends.gpu.passes import MOST_HISTORY_PROGRAMS, Kernels, Pass, Split
from samplerkit.steps import Step

# No step allocates more than this at a time. A larger batch is taken in several chunks.
SCRATCH_BYTES = 96 << 20
FEWEST_TILES, WIDEST_TILE, NARROWEST_TILE = 16, 4096, 32
HISTORY_BLOCK = 1024

_OLDEST_TRITON = Version("3.4")

Grid = tuple[int, int, int]


class Inputs(NamedTuple):
    """The batch, in the order of `entry.run_pass`'s arguments. The first four are written to.

    They are int32 unless noted. `backends/layout.py` has the formats.
    """

    # [words]: the device's copies of the histories.
    cache: Tensor
    # [lines, LOG_P + 2 * vocab]: the stateful steps' memory.
    memory: Tensor
    # [rows] or longer: which of its slot's records each row uses.
    parts: Tensor
    # [slots, PLACE_WIDTH], int64: where a slot's history, copy and memory lie.
    places: Tensor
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
    # [slots * records for each + 1, record width]: the settings. The last record runs no step.
    records: Tensor
    # [words] each: the token tables on the device, and in host memory those that did not fit.
    resident_tables: Tensor
    spilled_tables: Tensor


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


class Kernel:
    """One pass, for one vocabulary and type of history: all that Triton compiles it for."""

    def __init__(self, each: Pass, device: torch.device) -> None:
        from samplerkit.backends.gpu.entry import run_pass

        self.body, self._run_pass = each.body, run_pass
        self._options = _options(device, each.warps, each.registers)
        # For AMD, Triton also compiles for the size of the logits' storage.
        self._has_one_binary = _is_nvidia(device)
        self._compiled: Any = None

    def start(self, grid: Grid, arguments: tuple[Any, ...]) -> None:
        """Only the first launch goes through Triton's search for the right binary."""
        is_aligned = arguments[0].data_ptr() % 16 == 0
        if self._compiled is not None and is_aligned:
            self._compiled[grid](*arguments)
            return
        compiled = self._run_pass[grid](*arguments, **self._options)
        if is_aligned and self._has_one_binary:
            self._compiled = compiled


@cache
def _kernel(each: Pass, device: torch.device, *_compiled_for: Any) -> Kernel:
    return Kernel(each, device)


class _Launch(NamedTuple):
    start: Callable[[Grid, tuple[Any, ...]], None]
    grid: Grid
    # The arguments of `entry.run_pass` that follow the tensors.
    last_arguments: tuple[Any, ...]


class Launcher:
    """Runs one stage of one table. It plans again only when the batch has another shape.

    `lasting_scratch` serves if it is large enough, and otherwise each call allocates.
    """

    def __init__(
        self, kernels: Kernels, stage: int, records_per_slot: int, lasting_scratch: Tensor | None
    ) -> None:
        self._kernels, self._stage, self._records_per_slot = kernels, stage, records_per_slot
        self._lasting_scratch = lasting_scratch
        self._planned_for: tuple[Any, ...] = ()

    def __call__(self, logits: Tensor, inputs: Inputs, longest: int) -> None:
        blocks = -(-longest // HISTORY_BLOCK)
        if (shape := (logits.shape, blocks, inputs.tokens.dtype)) != self._planned_for:
            self._plan(logits, inputs, blocks)
            self._planned_for = shape
        scratch = self._scratch
        if scratch is None:
            scratch = torch.empty(self._scratch_words, dtype=torch.int32, device=logits.device)
        tensors = (logits, scratch, *inputs)
        with torch.cuda.device_of(logits):
            for chunk in self._chunks:
                if self._kernels.needs_zeros:
                    scratch.zero_()
                for start, grid, last_arguments in chunk:
                    start(grid, tensors + last_arguments)

    def _plan(self, logits: Tensor, inputs: Inputs, blocks: int) -> None:
        rows, vocab_size = logits.shape
        width = self._kernels.scratch_size(vocab_size, blocks * HISTORY_BLOCK)
        # Even, so that a row's scratch can hold 64-bit words.
        width = max(width + width % 2, 2)
        chunk = min(max(SCRATCH_BYTES // (4 * width), 1), rows)
        self._scratch_words, self._scratch = chunk * width, None
        if self._lasting_scratch is not None and chunk * width <= len(self._lasting_scratch):
            self._scratch = self._lasting_scratch.narrow(0, 0, chunk * width)

        records = self._records_per_slot, inputs.records.shape[1]
        sizes = vocab_size, *records, len(inputs.resident_tables), width
        self._chunks: list[list[_Launch]] = [[] for _ in range(0, rows, chunk)]
        for each in self._kernels.passes:
            block, programs = _block_and_programs(each.split, vocab_size, blocks)
            kernel = _kernel(each, logits.device, block, vocab_size, inputs.tokens.dtype)
            for launches, first in zip(self._chunks, range(0, rows, chunk), strict=True):
                last = (*sizes, first, self._stage, each.argument, each.body, block)
                launches.append(
                    _Launch(kernel.start, (programs, min(chunk, rows - first), 1), last)
                )


def _block_and_programs(split: Split, vocab_size: int, history_blocks: int) -> tuple[int, int]:
    if split is Split.BY_HISTORY:
        return HISTORY_BLOCK, min(max(history_blocks, 1), MOST_HISTORY_PROGRAMS)
    tile = tile_size(vocab_size)
    return tile, -(-vocab_size // tile) if split is Split.BY_TILE else 1


def _is_nvidia(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip


def _options(device: torch.device, warps: int, registers: int) -> dict[str, int]:
    return (
        {"num_warps": warps, "maxnreg": registers} if _is_nvidia(device) else {"num_warps": warps}
    )
