"""How a step describes its Triton kernels."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

# No pass over a history has more programs for a row.
MOST_HISTORY_PROGRAMS = 64


class Split(Enum):
    """How the programs of a pass share a row. `tl.program_id(0)` tells them apart."""

    # Each has one tile of the logits, as wide as its block.
    BY_TILE = "tile"
    # They take blocks of the history in turn. A short history may get only one.
    BY_HISTORY = "history"
    # One program has the whole row. Its block is a tile.
    NONE = "none"


class Pass(NamedTuple):
    """One launch of `body(row: Row, BLOCK: tl.constexpr)`, for the rows that run the step."""

    body: Any
    split: Split
    # The body finds it in `row.argument`.
    argument: int = 0
    warps: int = 8
    # The most for a thread, where the compiler takes such a limit. It then uses nearly all of them.
    # With 64, half of an SM's warps are resident.
    registers: int = 64


class Kernels(NamedTuple):
    passes: tuple[Pass, ...]
    # A row's words of scratch, from the vocabulary's size and a bound on the histories' lengths.
    scratch_size: Callable[[int, int], int]
    needs_zeros: bool = False
