"""Adaptive-p: favour tokens near a target probability, steered by the recent draws."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps import values
from samplerkit.steps.base import Setting, StatefulStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows

PEAK_LOGIT = 5
SHARPNESS = 10
WIDTH = 0.3


class AdaptiveP(StatefulStep):
    """The state is the decayed mean of the drawn tokens' probability before this step."""

    name = "adaptive_p"
    place = 160
    switches = {"adaptive_target": Setting(0.0, annotation=values.Target)}
    tuning = {"adaptive_decay": Setting(0.9, minimum=0, maximum=1)}
    example = {"adaptive_target": 0.3}

    def initial(self, rows: Rows) -> Tensor:
        return rows.setting("adaptive_target")

    def reshape(self, rows: Rows, state: Tensor) -> tuple[Tensor, Tensor]:
        aim = (2 * rows.setting("adaptive_target") - state).clamp(0, 1)
        distance = (rows.p - aim).abs() / WIDTH
        logits = PEAK_LOGIT - SHARPNESS * distance.square() / (1 + distance)
        return logits.where(rows.live, rows.logits), rows.gaps - rows.log_total

    def advance(self, rows: Rows, state: Tensor, log_p: Tensor) -> Tensor:
        decay = rows.setting("adaptive_decay")
        return decay * state + (1 - decay) * log_p.exp()


STEP = AdaptiveP()
