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


class Pass(NamedTuple):
    """One launch of `body(row: Row, BLOCK: tl.constexpr)`, for the rows that run the step."""

    body: Any
    split: Split


class Kernels(NamedTuple):
    passes: tuple[Pass, ...]
    # A row's words of scratch, from the vocabulary's size and a bound on the histories' lengths.
    scratch_size: Callable[[int, int], int]
    needs_zeros: bool = False
