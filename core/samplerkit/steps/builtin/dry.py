"""DRY: penalise a token by the length of the repeat that it would extend."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from samplerkit.arrays import Ids
from samplerkit.errors import SettingsError
from samplerkit.steps import values
from samplerkit.steps.base import HistoryStep, Setting
from samplerkit.text import breakers
from samplerkit.text.vocabulary import Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows

MAX_EXPONENT = 256
MAX_PENALTY = 10_000.0
DEFAULT_BREAKERS = ("\n", ":", '"', "*")


class Dry(HistoryStep):
    """Its table is that of `text/breakers.py`."""

    name = "dry"
    place = 20
    switches = {"dry_multiplier": Setting(0.0, minimum=0)}
    tuning = {
        "dry_base": Setting(1.75, minimum=1),
        "dry_allowed_length": Setting(2, minimum=1, maximum=256),
        "dry_range": Setting(0, annotation=values.Count, aliases=("dry_penalty_last_n",)),
        # None stands for the default breakers, which unlike explicit ones need no tokenizer.
        "dry_sequence_breakers": Setting(None, annotation=values.Breakers | None, in_table=True),
        "dry_breaker_ids": Setting(
            (), annotation=values.TokenIds, aliases=("dry_sequence_breaker_ids",), in_table=True
        ),
    }
    example = {"dry_multiplier": 0.8}
    may_mask = False

    def check(self, settings: Any, has_tokenizer: bool) -> None:
        if settings.dry_sequence_breakers and not has_tokenizer:
            raise SettingsError("dry_sequence_breakers needs a tokenizer; or use dry_breaker_ids")

    def make_table(self, settings: Any, tokens: Tokens) -> Ids:
        strings = settings.dry_sequence_breakers
        strings = DEFAULT_BREAKERS if strings is None else strings
        return breakers.breaker_table(tokens, strings, settings.dry_breaker_ids)

    def apply(self, rows: Rows) -> Tensor:
        from samplerkit.backends.plain.breakers import length_after_breakers
        from samplerkit.backends.plain.repeats import match_lengths

        history = rows.last_tokens(rows.setting("dry_range"))
        allowed = rows.setting("dry_allowed_length")
        longest = int(rows.records.on_host("dry_allowed_length").max()) + MAX_EXPONENT
        lengths = match_lengths(history, longest)
        # A match equals the history's end, so it is enough to look for breakers there.
        lengths = lengths.minimum(length_after_breakers(rows, history, longest))
        lengths = rows.per_token(history, lengths, "amax")
        growth = rows.setting("dry_base") ** (lengths - allowed).clamp(0, MAX_EXPONENT)
        penalties = (rows.setting("dry_multiplier") * growth).clamp(max=MAX_PENALTY)
        spared = (lengths < allowed) | rows.in_token_set(rows.tokens, rows.table(breakers.SPARED))
        return rows.logits - penalties.masked_fill(spared, 0)


STEP = Dry()
