"""Mask the tokens that would complete a banned string, unless no other token is live."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from samplerkit.arrays import Ids
from samplerkit.errors import SettingsError
from samplerkit.steps.base import HistoryStep, Setting
from samplerkit.steps.phrase_lists import Phrases
from samplerkit.text.folding import Match
from samplerkit.text.phrases import phrase_table
from samplerkit.text.vocabulary import Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows


class BannedStrings(HistoryStep):
    """Its table is that of `text/phrases.py`."""

    name = "banned_strings"
    place = 5
    switches = {"banned_strings": Setting((), annotation=Phrases, in_table=True)}
    tuning = {"banned_strings_match": Setting("start", annotation=Match, in_table=True)}
    example = {"banned_strings": ("e", "ab"), "banned_strings_match": "anywhere"}
    runs_first = True

    def check(self, settings: Any, has_tokenizer: bool) -> None:
        if not has_tokenizer:
            raise SettingsError("banned_strings needs a tokenizer")

    def make_table(self, settings: Any, tokens: Tokens) -> Ids:
        assert tokens.vocabulary is not None
        phrases, match = settings.banned_strings, settings.banned_strings_match
        return phrase_table(tokens.vocabulary, phrases, match, tokens.end_ids + tokens.marker_ids)

    def apply(self, rows: Rows) -> Tensor:
        from samplerkit.backends.plain.phrases import completing_tokens

        return rows.ban(completing_tokens(rows))


STEP = BannedStrings()
