"""DRY: penalise a token by the length of the repeat that it would extend.

With `dry_spares_copies`, a match counts only as far as the reply's *own repeat* goes: by how much
the history's end matches earlier text of the reply for longer than it matches the prompt. Both are
measured through breakers, since only the lines before it tell a copied line from a looping one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.errors import SettingsError
from samplerkit.steps import values
from samplerkit.steps.base import HistoryStep, Setting
from samplerkit.text import breakers
from samplerkit.text.cache import cached_table
from samplerkit.text.vocabulary import Tokens
from samplerkit.text.words import within_words

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows

MAX_EXPONENT = 256
MAX_PENALTY = 10_000.0
# `dry_spares_copies` compares this many tokens. Among matches so long, it goes by their number.
COPY_DEPTH = 32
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
        "dry_whole_words": Setting(False, in_table=True),
        # For a preset, which has to serve programs without a tokenizer too.
        "dry_whole_words_optional": Setting(False, in_table=True),
        "dry_spares_copies": Setting(False),
    }
    example = {"dry_multiplier": 0.8}
    may_mask = False

    def check(self, settings: Any, has_tokenizer: bool) -> None:
        if settings.dry_sequence_breakers and not has_tokenizer:
            raise SettingsError("dry_sequence_breakers needs a tokenizer; or use dry_breaker_ids")
        if settings.dry_whole_words and not (has_tokenizer or settings.dry_whole_words_optional):
            raise SettingsError("dry_whole_words needs a tokenizer")

    def make_table(self, settings: Any, tokens: Tokens) -> Ids:
        strings = settings.dry_sequence_breakers
        strings = DEFAULT_BREAKERS if strings is None else strings
        make = _whole_word_table if settings.dry_whole_words else breakers.breaker_table
        return make(tokens, strings, settings.dry_breaker_ids)

    def apply(self, rows: Rows) -> Tensor:
        from samplerkit.backends.plain.breakers import length_after_breakers
        from samplerkit.backends.plain.repeats import match_lengths, own_repeat

        history = rows.last_tokens(rows.setting("dry_range"))
        allowed = rows.setting("dry_allowed_length")
        longest = int(rows.records.on_host("dry_allowed_length").max()) + MAX_EXPONENT
        lengths = match_lengths(history, longest)
        if rows.records.on_host("dry_spares_copies").any():
            reply_length = rows.positions - rows.setting("prompt_length")
            limit = own_repeat(lengths, reply_length, COPY_DEPTH).clamp(min=0)
            lengths = lengths.minimum(limit.where(rows.setting("dry_spares_copies"), longest))
        # A match equals the history's end, so it is enough to look for breakers there.
        lengths = lengths.minimum(length_after_breakers(rows, history, longest))
        lengths = rows.per_token(history, lengths, "amax")
        growth = rows.setting("dry_base") ** (lengths - allowed).clamp(0, MAX_EXPONENT)
        penalties = (rows.setting("dry_multiplier") * growth).clamp(max=MAX_PENALTY)
        spared = (lengths < allowed) | rows.in_token_set(rows.tokens, rows.table(breakers.SPARED))
        return rows.logits - penalties.masked_fill(spared, 0)


@cached_table
def _whole_word_table(tokens: Tokens, strings: tuple[str, ...], ids: tuple[int, ...]) -> Ids:
    """The breakers' table, then the set that it spares: breakers, and tokens within a word."""
    table = breakers.breaker_table(tokens, strings, ids)
    if tokens.vocabulary is None:
        return table
    singles = table[breakers.TOKENS + 1 :][: table[breakers.TOKENS]]
    within = within_words(tokens.vocabulary)[1:]
    spared = np.zeros(max(len(singles), len(within)), np.int32)
    for words in (singles, within):
        spared[: len(words)] |= words
    whole = np.concatenate([table, [len(spared)], spared], dtype=np.int32)
    whole[breakers.SPARED] = len(table)
    return whole


STEP = Dry()
