"""Quadratic and cubic smoothing: bend the logits around the best."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row

# Wider gaps count as this one, whose cube still fits float32.
WIDEST_GAP = 1e9


class Smoothing(LogitsStep):
    name = "smoothing"
    switches = ("smoothing_factor",)
    tuning = ("smoothing_curve",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        factor, curve = rows.setting("smoothing_factor"), rows.setting("smoothing_curve")
        gaps = rows.gaps.clamp(min=-WIDEST_GAP)
        drop = gaps.square() * ((3 - curve) / 2 - (curve - 1) / 2 * gaps)
        return (rows.best - factor * drop).where(rows.live, rows.logits)

    def apply_to_row(self, row: Row) -> None:
        row.bend(row.settings.smoothing_factor, row.settings.smoothing_curve)
