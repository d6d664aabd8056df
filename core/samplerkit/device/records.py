"""How Triton kernels read the table and the layout."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from samplerkit import token_rules
from samplerkit.device import table
from samplerkit.steps import STEP_NAMES

LAYOUT_WIDTH = tl.constexpr(table.LAYOUT_WIDTH)
SLOT = tl.constexpr(table.SLOT)
LENGTH = tl.constexpr(table.LENGTH)
START = tl.constexpr(table.START)
HEADER = tl.constexpr(token_rules.HEADER)
_WIDTH = tl.constexpr(table.WIDTH)

Decorator = Callable[[Callable[..., Any]], Any]
jit: Decorator = triton.jit


def kernel(*varying: str) -> Decorator:
    """Triton would compile again whenever a `varying` argument is 1 or changes its alignment."""
    decorator: Decorator = triton.jit(do_not_specialize=varying)
    return decorator


def column(name: str) -> tl.constexpr:
    return tl.constexpr(table.COLUMN[name])


def stage_column(step: str) -> tl.constexpr:
    return tl.constexpr(table.STAGES + STEP_NAMES.index(step))


@jit
def record_of(layout: tl.tensor, records: tl.tensor, row: tl.tensor) -> tl.tensor:
    return records + tl.load(layout + row * LAYOUT_WIDTH + SLOT) * _WIDTH


@jit
def load_float(pointer: tl.tensor) -> tl.tensor:
    return tl.load(pointer).to(tl.float32, bitcast=True)


@jit
def in_bit_set(bits: tl.tensor, words: tl.tensor, tokens: tl.tensor, mask: tl.tensor) -> tl.tensor:
    word = tl.load(bits + (tokens >> 5), mask=mask & ((tokens >> 5) < words), other=0)
    return ((word >> (tokens & 31).to(tl.int32)) & 1) != 0
