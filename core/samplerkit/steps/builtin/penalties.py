"""Repetition, frequency and presence penalties."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from samplerkit.arrays import Ids
from samplerkit.backends.masking import MASKED_FROM
from samplerkit.steps import values
from samplerkit.steps.base import HistoryStep, Setting
from samplerkit.text.cache import cached_table
from samplerkit.text.token_set import token_set
from samplerkit.text.vocabulary import Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows

# Penalised logits stay finite and live, and the differences between them finite.
LEAST_LOGIT, LARGEST_LOGIT = 0.9 * MASKED_FROM, 1e30


class Penalties(HistoryStep):
    """Its table is the set of markers, which it spares."""

    name = "penalties"
    aliases = ("repetition_penalty", "presence_penalty", "frequency_penalty")
    place = 10
    switches = {
        "repetition_penalty": Setting(
            1.0, annotation=values.Positive, aliases=("rep_pen", "repeat_penalty")
        ),
        "frequency_penalty": Setting(0.0, aliases=("freq_pen",)),
        "presence_penalty": Setting(0.0, aliases=("presence_pen",)),
    }
    tuning = {
        "penalty_range": Setting(
            0,
            annotation=values.Count,
            aliases=(
                "repetition_penalty_range",
                "rep_pen_range",
                "repetition_range",
                "repeat_last_n",
                "repetition_context_size",
            ),
        )
    }
    example = {"repetition_penalty": 1.3, "frequency_penalty": 0.2, "presence_penalty": 0.4}
    may_mask = False

    def is_extended(self, settings: Any) -> bool:
        return bool(settings.penalty_range or settings.ignore_prompt)

    def make_table(self, settings: Any, tokens: Tokens) -> Ids | None:
        return _marker_set(tokens.marker_ids) if tokens.marker_ids else None

    def apply(self, rows: Rows) -> Tensor:
        history = rows.last_tokens(rows.setting("penalty_range"))
        history = history.masked_fill(rows.in_token_set(history), -1)
        generated = rows.among_last(history, rows.positions - rows.setting("prompt_length"))
        counts = rows.per_token(history, generated.expand_as(history).int())
        amounts = counts * rows.setting("frequency_penalty")
        amounts = amounts + (counts > 0) * rows.setting("presence_penalty")
        penalised = penalise(rows.logits, rows.setting("repetition_penalty"), amounts)
        return penalised.where(rows.per_token(history, (history >= 0).int()) > 0, rows.logits)


@cached_table
def _marker_set(ids: tuple[int, ...]) -> Ids:
    return token_set(ids)


def penalise(logits: Tensor, repetition: Tensor, amounts: Tensor) -> Tensor:
    is_live = logits > MASKED_FROM
    scaled = (logits / repetition).where(logits > 0, logits * repetition)
    penalised = scaled - amounts.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
    return penalised.clamp(LEAST_LOGIT, LARGEST_LOGIT).where(is_live & logits.isfinite(), logits)


STEP = Penalties()
