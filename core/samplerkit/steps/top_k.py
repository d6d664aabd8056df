"""Top-k: keep the k best tokens, and any that tie with the last."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class TopK(LogitsStep):
    name = "top_k"
    switches = ("top_k",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        return rows.keep_from(rows.kth_best(rows.logits, "top_k"))

    def apply_to_row(self, row: Row) -> None:
        row.keep_best(max(row.settings.top_k, row.settings.min_keep))
