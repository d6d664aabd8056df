"""Quadratic and cubic smoothing: near the best logit the gaps shrink, far from it they grow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.base import Setting, Step

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows

# Wider gaps count as this one, whose cube still fits float32.
WIDEST_GAP = 1e9


class Smoothing(Step):
    name = "smoothing"
    aliases = ("quadratic", "quadratic_sampling")
    place = 60
    switches = {"smoothing_factor": Setting(0.0, minimum=0)}
    tuning = {"smoothing_curve": Setting(1.0, minimum=1, maximum=3)}
    example = {"smoothing_factor": 0.3}
    moves_with_temperature = True

    def apply(self, rows: Rows) -> Tensor:
        factor, curve = rows.setting("smoothing_factor"), rows.setting("smoothing_curve")
        gaps = rows.gaps.clamp(min=-WIDEST_GAP)
        drop = gaps.square() * ((3 - curve) / 2 - (curve - 1) / 2 * gaps)
        return (rows.best - factor * drop).where(rows.live, rows.logits)


STEP = Smoothing()
