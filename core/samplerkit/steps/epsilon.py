"""Epsilon sampling: keep the tokens above a fixed probability."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row

CUTOFF_UNIT = 1e-4


class Epsilon(LogitsStep):
    name = "epsilon"
    switches = ("epsilon_cutoff",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        cutoff = rows.setting("epsilon_cutoff") * CUTOFF_UNIT
        return rows.keep_from(rows.logit_of(cutoff.log()))

    def apply_to_row(self, row: Row) -> None:
        row.keep_from(row.logit_of(math.log(row.settings.epsilon_cutoff * CUTOFF_UNIT)))
