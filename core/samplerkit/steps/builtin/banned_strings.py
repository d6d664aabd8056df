"""Mask the tokens that would complete a banned string, unless no other token is live."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from samplerkit.arrays import Ids
from samplerkit.steps.base import HistoryStep, Setting
from samplerkit.steps.values import items
from samplerkit.text.folding import Match
from samplerkit.text.phrases import phrase_table
from samplerkit.text.vocabulary import Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows

MOST_PHRASES = 10_000
LONGEST_PHRASE = 256
MOST_CHARACTERS = 500_000


def _phrases(value: Any) -> tuple[str, ...]:
    """Checked here as a whole: pydantic would describe each of thousands of bad items."""
    # TabbyAPI's clients may send one phrase without a list.
    is_one = isinstance(value, str) and not value.lstrip().startswith(("[", '"'))
    if is_one and "\n" in value.strip():
        raise ValueError("should be a list, not a phrase on each line")
    # As JSON text, each phrase also has its quotes and a separator.
    phrases = items([value] if is_one else value, MOST_PHRASES, MOST_CHARACTERS + 4 * MOST_PHRASES)
    if not all(issubclass(kind, str) for kind in set(map(type, phrases))):
        raise ValueError("should be a list of strings")
    lengths = [*map(len, phrases)]
    if (longest := max(lengths, default=0)) > LONGEST_PHRASE:
        raise ValueError(f"should have at most {LONGEST_PHRASE} characters each, not {longest}")
    if (total := sum(lengths)) > MOST_CHARACTERS:
        raise ValueError(f"should have at most {MOST_CHARACTERS} characters in all, not {total}")
    try:
        "".join(phrases).encode()
    except UnicodeError:
        raise ValueError("should be valid Unicode") from None
    return tuple(dict.fromkeys(filter(None, phrases)))


Phrases = Annotated[tuple[str, ...], BeforeValidator(_phrases)]


class BannedStrings(HistoryStep):
    """Its table is that of `text/phrases.py`.

    Without a tokenizer it is left out with a warning, since stored presets that have a list must
    keep working there.
    """

    name = "banned_strings"
    place = 5
    switches = {"banned_strings": Setting((), annotation=Phrases, in_table=True)}
    tuning = {"banned_strings_match": Setting("start", annotation=Match, in_table=True)}
    example = {"banned_strings": ("e", "ab"), "banned_strings_match": "anywhere"}
    runs_first = True

    def make_table(self, settings: Any, tokens: Tokens) -> Ids:
        assert tokens.vocabulary is not None
        phrases, match = settings.banned_strings, settings.banned_strings_match
        return phrase_table(tokens.vocabulary, phrases, match, tokens.end_ids)

    def apply(self, rows: Rows) -> Tensor:
        from samplerkit.backends.plain.phrases import completing_tokens

        return rows.ban(completing_tokens(rows))


STEP = BannedStrings()
