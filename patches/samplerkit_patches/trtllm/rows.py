"""Which rows of a step's logits belong to which request.

Context requests come first, then generation requests, then any CUDA-graph padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise


@dataclass(frozen=True)
class Chunk:
    """What one context request feeds the model in a step."""

    tokens: int
    wants_logits: bool


@dataclass(frozen=True)
class Layout:
    context: list[range]  # The last row of each is the one to sample from.
    generation: list[range]
    total: int

    def sampled_rows(self) -> list[int]:
        """What is left when each context request keeps one row. Padding stays."""
        tail = self.context[-1].stop if self.context else 0
        return [*(rows[-1] for rows in self.context), *range(tail, self.total)]


def layout(total: int, chunks: Sequence[Chunk], generation_rows: Sequence[int]) -> Layout:
    """Divide `total` rows between the requests, each generation request having the given number.

    If anyone wants context logits the model usually returns every token of every chunk, but under
    speculation it may keep only those that are wanted, or none. Of these three layouts, the largest
    that fits is taken. An exact fit cannot be required, because CUDA graphs add padding rows.
    """
    candidates = [[1] * len(chunks)]
    if any(chunk.wants_logits for chunk in chunks):
        candidates.append([chunk.tokens if chunk.wants_logits else 1 for chunk in chunks])
        candidates.append([chunk.tokens for chunk in chunks])
    for context_rows in reversed(candidates):
        edges = [0, *accumulate([*context_rows, *generation_rows])]
        if edges[-1] <= total:
            spans = [range(*pair) for pair in pairwise(edges)]
            return Layout(spans[: len(chunks)], spans[len(chunks) :], total)
    raise ValueError(f"the step's requests need {edges[-1]} rows of logits, and there are {total}")
