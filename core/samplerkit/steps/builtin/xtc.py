"""XTC: now and then, mask every likely token but the least likely of them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from samplerkit.arrays import Ids
from samplerkit.steps.base import Setting, Step
from samplerkit.text.cache import cached_table
from samplerkit.text.token_set import token_set
from samplerkit.text.vocabulary import Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class Xtc(Step):
    """Its table is the set of protected tokens."""

    name = "xtc"
    place = 150
    switches = {"xtc_probability": Setting(0.0, minimum=0, maximum=1)}
    tuning = {"xtc_threshold": Setting(0.1, minimum=0, maximum=1)}
    example = {"xtc_probability": 0.5, "xtc_threshold": 0.03}
    uses_randomness = True

    def make_table(self, settings: Any, tokens: Tokens) -> Ids:
        return _protected(tokens)

    def apply(self, rows: Rows) -> Tensor:
        likely = rows.live & (rows.logits >= rows.logit_of(rows.setting("xtc_threshold").log()))
        gone = rows.logits > rows.logits.where(likely, math.inf).amin(1, keepdim=True)
        fires = rows.uniform() < rows.setting("xtc_probability")
        fires &= (gone & rows.in_token_set(rows.tokens)).any(1, keepdim=True).logical_not()
        fires &= (rows.live ^ gone).sum(1, keepdim=True) >= rows.setting("min_keep")
        return rows.logits.masked_fill(gone & fires, -math.inf)


@cached_table
def _protected(tokens: Tokens) -> Ids:
    newlines = () if tokens.vocabulary is None else tokens.vocabulary.containing("\n")
    return token_set(tokens.special_ids(), newlines)


STEP = Xtc()
