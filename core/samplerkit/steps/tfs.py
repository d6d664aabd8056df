"""Tail-free sampling: cut where the sorted probabilities stop bending."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class TailFree(LogitsStep):
    name = "tfs"
    switches = ("tfs",)

    def apply(self, rows: Rows) -> Tensor:
        if rows.logits.shape[1] < 3:
            return rows.logits
        ranked = rows.logits.sort(1, descending=True).values
        within = ranked.narrow(1, 2, ranked.shape[1] - 2) > -math.inf
        sums = (ranked - rows.best).exp().diff(n=2, dim=1).abs().where(within, 0).cumsum(1)
        total = sums.amax(1, keepdim=True)
        last = (within & (sums <= rows.setting("tfs") * total)).sum(1, keepdim=True)
        return rows.keep_from(ranked.gather(1, last).where(total > 0, -math.inf))

    def apply_to_row(self, row: Row) -> None:
        ranked = np.sort(row.values[row.values > -math.inf])[::-1]
        sums = np.abs(np.diff(np.exp(ranked.astype(np.float64) - row.best), n=2)).cumsum()
        if len(sums) and sums[-1] > 0:
            row.keep_from(float(ranked[sums.searchsorted(row.settings.tfs * sums[-1], "right")]))
