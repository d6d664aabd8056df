"""Top-p: keep the best tokens until their mass reaches a limit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class TopP(LogitsStep):
    name = "top_p"
    switches = ("top_p",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        return rows.keep_mass(rows.logits, rows.setting("top_p"))

    def apply_to_row(self, row: Row) -> None:
        row.keep_from(row.crossing(row.values, row.settings.top_p))
