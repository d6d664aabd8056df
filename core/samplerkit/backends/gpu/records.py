"""How Triton kernels read the records and the layout. `backends/layout.py` has their format."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from samplerkit.backends import layout, randomness, rounding

LAYOUT_WIDTH = tl.constexpr(layout.LAYOUT_WIDTH)
SLOT = tl.constexpr(layout.SLOT)
LENGTH = tl.constexpr(layout.LENGTH)
START = tl.constexpr(layout.START)

MIN_KEEP, IGNORE_PROMPT, PROMPT_LENGTH, _KEY_LOW, _KEY_HIGH = (
    tl.constexpr(layout.COMMON.index(name))
    for name in ("min_keep", "ignore_prompt", "prompt_length", "key_low", "key_high")
)
SEQUENCE = tl.constexpr(layout.SEQUENCE)
STAGE = tl.constexpr(layout.STAGE)
BRANCH = tl.constexpr(layout.BRANCH)
TABLE = tl.constexpr(layout.TABLE)
PARAMETERS = tl.constexpr(layout.PARAMETERS)

INFINITY = tl.constexpr(float("inf"))
SLACK = tl.constexpr(rounding.SLACK)
_MULTIPLIER_0, _MULTIPLIER_1 = map(tl.constexpr, randomness.MULTIPLIERS)

Decorator = Callable[[Callable[..., Any]], Any]
jit: Decorator = triton.jit


def kernel(*varying: str) -> Decorator:
    """Triton would compile again whenever a `varying` argument is 1 or changes its alignment."""
    decorator: Decorator = triton.jit(do_not_specialize=varying)
    return decorator


def parameter(step: Any, name: str) -> tl.constexpr:
    """A setting's place in its step's block."""
    return tl.constexpr(layout.PARAMETERS + [*step.parameters].index(name))


@jit
def record_of(
    layout: tl.tensor, records: tl.tensor, record_width: tl.tensor, row: tl.tensor
) -> tl.tensor:
    return records + tl.load(layout + row * LAYOUT_WIDTH + SLOT) * record_width


@jit
def load_float(pointer: tl.tensor) -> tl.tensor:
    return tl.load(pointer).to(tl.float32, bitcast=True)


@jit
def in_token_set(words: tl.tensor, tokens: tl.tensor, mask: tl.tensor) -> tl.tensor:
    listed = mask & ((tokens >> 5) < tl.load(words))
    word = tl.load(words + 1 + (tokens >> 5), mask=listed, other=0)
    return ((word >> (tokens & 31).to(tl.int32)) & 1) != 0


@jit
def _mix(word: tl.tensor) -> tl.tensor:
    word = (word ^ (word >> 16)) * _MULTIPLIER_0
    word = (word ^ (word >> 13)) * _MULTIPLIER_1
    return word ^ (word >> 16)


@jit
def uniform(record: tl.tensor, position: tl.tensor) -> tl.tensor:
    low, high = tl.load(record + _KEY_LOW).to(tl.uint32), tl.load(record + _KEY_HIGH).to(tl.uint32)
    return (_mix(_mix(position.to(tl.uint32) ^ low) ^ high) >> 8).to(tl.float32) * (1 / 16777216)
