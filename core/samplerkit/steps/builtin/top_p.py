"""Top-p: keep the best tokens until their mass reaches a limit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.base import Setting, Step

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class TopP(Step):
    name = "top_p"
    place = 80
    switches = {"top_p": Setting(1.0, minimum=0, maximum=1)}
    example = {"top_p": 0.7}

    def apply(self, rows: Rows) -> Tensor:
        return rows.keep_mass(rows.logits, rows.setting("top_p"))


STEP = TopP()
