"""Mirostat 2: cut by surprise, with a limit that keeps the mean surprise at tau."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps import values
from samplerkit.steps.base import Setting, StatefulStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class Mirostat(StatefulStep):
    """The state is mu, the largest surprise kept, in bits."""

    name = "mirostat"
    place = 170
    switches = {"mirostat_mode": Setting(0, annotation=values.MirostatMode, aliases=("mirostat",))}
    tuning = {"mirostat_tau": Setting(5.0, minimum=0), "mirostat_eta": Setting(0.1, minimum=0)}
    example = {"mirostat_mode": 2, "mirostat_tau": 2}

    def initial(self, rows: Rows) -> Tensor:
        return 2 * rows.setting("mirostat_tau")

    def reshape(self, rows: Rows, state: Tensor) -> tuple[Tensor, Tensor]:
        logits = rows.keep_from(rows.logit_of(-state * math.log(2)))
        return logits, logits.log_softmax(1)

    def advance(self, rows: Rows, state: Tensor, log_p: Tensor) -> Tensor:
        surprise = -log_p / math.log(2)
        return state - rows.setting("mirostat_eta") * (surprise - rows.setting("mirostat_tau"))


STEP = Mirostat()
