"""Top-k: keep the k best tokens, and any that tie with the last."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps import values
from samplerkit.steps.base import Setting, Step

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class TopK(Step):
    name = "top_k"
    place = 70
    switches = {"top_k": Setting(0, annotation=values.Count)}
    example = {"top_k": 3}

    def apply(self, rows: Rows) -> Tensor:
        return rows.keep_from(rows.kth_best(rows.logits, "top_k"))


STEP = TopK()
