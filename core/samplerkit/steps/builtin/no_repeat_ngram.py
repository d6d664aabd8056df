"""Mask the tokens that would repeat an n-gram, unless no other token is live."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from samplerkit.arrays import Ids
from samplerkit.steps import values
from samplerkit.steps.base import HistoryStep, Setting
from samplerkit.text.cache import cached_table
from samplerkit.text.token_set import token_set
from samplerkit.text.vocabulary import Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class NoRepeatNgram(HistoryStep):
    """Its table is the set of exempt tokens, which has the markers too."""

    name = "no_repeat_ngram"
    place = 30
    switches = {"no_repeat_ngram_size": Setting(0, minimum=0, maximum=512)}
    tuning = {
        "no_repeat_ngram_range": Setting(0, annotation=values.Count, aliases=("ngram_window",)),
        "no_repeat_ngram_exempt_ids": Setting((), annotation=values.TokenIds, in_table=True),
        "no_repeat_ngram_ignore_prompt": Setting(False),
    }
    example = {"no_repeat_ngram_size": 3}

    def is_extended(self, settings: Any) -> bool:
        return any(getattr(settings, name) for name in (*self.tuning, "ignore_prompt"))

    def make_table(self, settings: Any, tokens: Tokens) -> Ids:
        return _exempt(settings.no_repeat_ngram_exempt_ids + tokens.marker_ids, tokens.vocab_size)

    def apply(self, rows: Rows) -> Tensor:
        from samplerkit.backends.plain.repeats import match_lengths

        history = rows.last_tokens(rows.setting("no_repeat_ngram_range"))
        skipped = rows.setting("prompt_length") * rows.setting("no_repeat_ngram_ignore_prompt")
        history = history.where(rows.among_last(history, rows.positions - skipped), -1)
        longest = int(rows.records.on_host("no_repeat_ngram_size").max()) - 1
        repeats = match_lengths(history, longest) >= rows.setting("no_repeat_ngram_size") - 1
        repeats &= rows.in_token_set(history).logical_not()
        return rows.ban(rows.per_token(history, repeats.int()) > 0)


@cached_table
def _exempt(ids: tuple[int, ...], vocab_size: int) -> Ids:
    return token_set(tuple(token for token in ids if token < vocab_size))


STEP = NoRepeatNgram()
