"""Tail-free sampling: cut where the curve of the sorted probabilities flattens."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps.base import Setting, Step

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class TailFree(Step):
    name = "tfs"
    aliases = ("tfs_z",)
    place = 120
    switches = {"tfs": Setting(1.0, minimum=0, maximum=1, aliases=("tfs_z",))}
    example = {"tfs": 0.9}

    def apply(self, rows: Rows) -> Tensor:
        if rows.logits.shape[1] < 3:
            return rows.logits
        ranked = rows.logits.sort(1, descending=True).values
        within = ranked.narrow(1, 2, ranked.shape[1] - 2) > -math.inf
        # In a flat row, subtracting one weight from the next would leave mostly rounding.
        weights = (ranked.narrow(1, 0, ranked.shape[1] - 1) - rows.best).exp()
        slopes = weights * ranked.diff(dim=1).expm1()
        sums = rows.running_sums(slopes.diff(dim=1).abs().where(within, 0))
        total = sums.amax(1, keepdim=True)
        last = (within & (sums <= rows.setting("tfs") * total)).sum(1, keepdim=True)
        return rows.keep_from(ranked.gather(1, last).where(total > 0, -math.inf))


STEP = TailFree()
