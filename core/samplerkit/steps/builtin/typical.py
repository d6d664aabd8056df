"""Typical sampling: keep the tokens whose surprise is nearest to the entropy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.base import Setting, Step

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class Typical(Step):
    name = "typical"
    aliases = ("typ_p", "typical_p")
    place = 90
    switches = {"typical_p": Setting(1.0, minimum=0, maximum=1, aliases=("typical",))}
    example = {"typical_p": 0.7}

    def apply(self, rows: Rows) -> Tensor:
        scores = -(rows.gaps - (rows.log_total - rows.entropy)).abs()
        return rows.keep_mass(scores, rows.setting("typical_p"))


STEP = Typical()
