"""Top-a: keep the tokens above a share of the best probability's square."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class TopA(LogitsStep):
    name = "top_a"
    switches = ("top_a",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        return rows.keep_from(rows.logit_of(rows.setting("top_a").log() - 2 * rows.log_total))

    def apply_to_row(self, row: Row) -> None:
        row.keep_from(row.logit_of(math.log(row.settings.top_a) - 2 * row.log_total))
