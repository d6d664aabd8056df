"""Eta sampling: an epsilon cut that relaxes when the entropy is high."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep
from samplerkit.steps.epsilon import CUTOFF_UNIT

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class Eta(LogitsStep):
    name = "eta"
    switches = ("eta_cutoff",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        log_eta = (rows.setting("eta_cutoff") * CUTOFF_UNIT).log()
        return rows.keep_from(rows.logit_of(log_eta.minimum(log_eta / 2 - rows.entropy)))

    def apply_to_row(self, row: Row) -> None:
        log_eta = math.log(row.settings.eta_cutoff * CUTOFF_UNIT)
        row.keep_from(row.logit_of(min(log_eta, log_eta / 2 - row.entropy)))
