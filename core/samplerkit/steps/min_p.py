"""Min-p: keep the tokens above a share of the best probability."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps.base import SLACK, LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class MinP(LogitsStep):
    name = "min_p"
    switches = ("min_p",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        return rows.keep_from(rows.best + (rows.setting("min_p").log() - SLACK))

    def apply_to_row(self, row: Row) -> None:
        row.keep_from(row.best + math.log(row.settings.min_p) - SLACK)
