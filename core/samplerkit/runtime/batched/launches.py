"""The Triton kernels as torch operators, so that torch's tracing and fake tensors can see them."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor

from samplerkit.steps import Step
from samplerkit.steps.registry import registry

# A history kernel runs this many programs. Each takes rows in turn, with one line of marks.
HISTORY_PROGRAMS = 64
HISTORY_BLOCK = 2048
LOGITS_BLOCK = 4096
WARPS = 8

_OLDEST_TRITON = Version("3.1")
_LIBRARY = torch.library.Library("samplerkit", "FRAGMENT")


@cache
def has_triton(device: torch.device) -> bool:
    if device.type not in ("cuda", "xpu") or find_spec("triton") is None:
        return False
    return Version(import_module("triton").__version__) >= _OLDEST_TRITON


def history_kernel_of(step: Step) -> Any:
    return getattr(step.kernels("gpu"), "kernel", None)


def new_marks(rows: int, vocab_size: int, device: torch.device) -> Tensor:
    """Scratch for the history kernels, which leave it zeroed."""
    return torch.zeros((min(rows, HISTORY_PROGRAMS), vocab_size), dtype=torch.int32, device=device)


def _operator(arguments: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(launch: Callable[..., None]) -> Callable[..., None]:
        def on_its_device(first: Tensor, *rest: Any) -> None:
            with torch.cuda.device_of(first):
                launch(first, *rest)

        _LIBRARY.define(f"{launch.__name__}({arguments}) -> ()")
        _LIBRARY.impl(launch.__name__, on_its_device, "CompositeExplicitAutograd")
        _LIBRARY.impl(launch.__name__, lambda *_: None, "Meta")
        operator: Callable[..., None] = getattr(torch.ops.samplerkit, launch.__name__).default
        return operator

    return register


@_operator("Tensor(a!) logits, Tensor layout, Tensor records, Tensor tables, int stage")
def fused(logits: Tensor, layout: Tensor, records: Tensor, tables: Tensor, stage: int) -> None:
    from samplerkit.runtime.batched.fused_kernel import fused_kernel

    rows, vocab_size = logits.shape
    fused_kernel[(rows,)](
        *(logits, layout, records, tables, records.shape[1], vocab_size, stage),
        BLOCK=LOGITS_BLOCK,
        num_warps=WARPS,
    )


@_operator(
    "Tensor(a!) logits, Tensor(b!) marks, Tensor tokens, Tensor layout, Tensor records,"
    " Tensor tables, str step, int block_start, int stage"
)
def history(
    logits: Tensor,
    marks: Tensor,
    tokens: Tensor,
    layout: Tensor,
    records: Tensor,
    tables: Tensor,
    step: str,
    block_start: int,
    stage: int,
) -> None:
    rows, vocab_size = logits.shape
    history_kernel_of(registry().by_name[step])[(min(rows, len(marks)),)](
        *(logits, marks, tokens, layout, records, tables, records.shape[1], block_start),
        *(rows, vocab_size, stage),
        BLOCK=HISTORY_BLOCK,
        num_warps=WARPS,
    )


@_operator(
    "Tensor(a!) layout, Tensor(b!) mirror, Tensor(c!) mirrored, Tensor tokens, Tensor lengths,"
    " Tensor records, Tensor slots, Tensor positions, Tensor input_ids, Tensor draft_numbers,"
    " int record_width"
)
def mirror_rows(layout: Tensor, mirror: Tensor, *rest: Tensor | int) -> None:
    from samplerkit.runtime.batched.mirror_kernel import mirror_kernel

    mirror_kernel[(len(layout),)](layout, mirror, *rest, *mirror.shape, BLOCK=HISTORY_BLOCK)
