"""Top-n-sigma: keep the logits within n standard deviations of the best."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.base import SLACK, LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row


class TopNSigma(LogitsStep):
    name = "top_n_sigma"
    switches = ("top_n_sigma",)
    fused = True

    def apply(self, rows: Rows) -> Tensor:
        count = rows.live.sum(1, keepdim=True)
        mean = rows.gaps.where(rows.live, 0).sum(1, keepdim=True) / count
        variance = (rows.gaps - mean).where(rows.live, 0).square().sum(1, keepdim=True) / count
        reach = rows.setting("top_n_sigma") * variance.sqrt()
        return rows.keep_from(rows.best - reach * (1 + SLACK))

    def apply_to_row(self, row: Row) -> None:
        _, deviation = row.spread()
        row.keep_from(row.best - row.settings.top_n_sigma * deviation * (1 + SLACK))
