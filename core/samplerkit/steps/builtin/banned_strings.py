"""Mask the tokens that would complete a banned string, unless no other token is live."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from samplerkit.arrays import Ids
from samplerkit.errors import SettingsError
from samplerkit.steps.base import HistoryStep, Setting
from samplerkit.steps.values import items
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
    """Its table is that of `text/phrases.py`."""

    name = "banned_strings"
    place = 5
    switches = {"banned_strings": Setting((), annotation=Phrases, in_table=True)}
    example = {"banned_strings": ("e", "ab")}
    runs_first = True

    def check(self, settings: Any, has_tokenizer: bool) -> None:
        if not has_tokenizer:
            raise SettingsError("banned_strings needs a tokenizer")

    def make_table(self, settings: Any, tokens: Tokens) -> Ids:
        assert tokens.vocabulary is not None
        return phrase_table(
            tokens.vocabulary, settings.banned_strings, tokens.end_ids + tokens.marker_ids
        )

    def apply(self, rows: Rows) -> Tensor:
        from samplerkit.backends.plain.phrases import completing_tokens

        return rows.ban(completing_tokens(rows))


STEP = BannedStrings()
