"""XTC: now and then, mask every likely token but the least likely of them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class Xtc(LogitsStep):
    name = "xtc"
    switches = ("xtc_probability",)
    tuning = ("xtc_threshold",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        likely = rows.live & (rows.logits >= rows.logit_of(rows.setting("xtc_threshold").log()))
        gone = rows.logits > rows.logits.where(likely, math.inf).amin(1, keepdim=True)
        fires = rows.uniform() < rows.setting("xtc_probability")
        fires &= (gone & rows.protected()).any(1, keepdim=True).logical_not()
        fires &= (rows.live ^ gone).sum(1, keepdim=True) >= rows.setting("min_keep")
        return rows.logits.masked_fill(gone & fires, -math.inf)

    def apply_to_row(self, row: Row) -> None:
        settings = row.settings
        if row.uniform() < settings.xtc_probability:
            threshold = settings.xtc_threshold
            row.exclude_top(row.logit_of(math.log(threshold)) if threshold else -math.inf)
