"""Mask the tokens that would repeat an n-gram, unless no other token is live."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps.base import HistoryStep, Setting

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class NoRepeatNgram(HistoryStep):
    name = "no_repeat_ngram"
    place = 30
    switches = {"no_repeat_ngram_size": Setting(0, minimum=0, maximum=512)}
    example = {"no_repeat_ngram_size": 3}

    def apply(self, rows: Rows) -> Tensor:
        from samplerkit.backends.plain.repeats import match_lengths

        longest = int(rows.records.on_host("no_repeat_ngram_size").max()) - 1
        repeats = match_lengths(rows.history, longest) >= rows.setting("no_repeat_ngram_size") - 1
        banned = rows.per_token(rows.history, repeats.int()) > 0
        others_live = (rows.live & banned.logical_not()).any(1, keepdim=True)
        return rows.logits.masked_fill(banned & others_live, -math.inf)


STEP = NoRepeatNgram()
