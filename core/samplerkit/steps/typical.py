"""Typical sampling: keep the tokens whose surprise is nearest to the entropy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class Typical(LogitsStep):
    name = "typical"
    switches = ("typical_p",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        scores = -(rows.gaps - (rows.log_total - rows.entropy)).abs()
        return rows.keep_mass(scores, rows.setting("typical_p"))

    def apply_to_row(self, row: Row) -> None:
        scores = row.nearness(row.log_total - row.entropy)
        row.keep_scoring(scores, row.crossing(scores, row.settings.typical_p))
