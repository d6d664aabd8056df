"""Lists of phrases to ban, in the forms in which they are published."""

import re
import unicodedata
from typing import Any

from samplerkit.errors import SettingsError, shown

_QUOTED = re.compile(r'["“](.*)["”],?')


def parse_lines(text: str) -> list[str]:
    """A phrase on each line. Quotes around it, as SillyTavern's lists have, keep its spaces."""
    if "\0" in text:
        raise SettingsError("is not UTF-8 text; save it as UTF-8")
    phrases = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if quoted := _QUOTED.fullmatch(line):
            phrases.append(quoted[1])
        elif re.match(r'\[\s*(?:$|["\d\[])', line):
            raise SettingsError(
                f"line {number} looks like JSON or token ids: {shown(line)}. "
                "Give a JSON file the ending .json, or put quotes around a phrase"
            )
        elif line:
            phrases.append(line)
    return phrases


def phrases_of(document: Any) -> list[str]:
    """From a list of phrases, or of `[phrase, number]` pairs."""
    if not isinstance(document, list):
        raise SettingsError(f"should hold a list of phrases; got {shown(document)}")
    phrases = []
    for number, entry in enumerate(document, 1):
        match entry:
            case str(phrase) | [str(phrase), int() | float()]:
                phrases.append(_as_models_write(phrase))
            case _:
                raise SettingsError(
                    f"item {number} should be a phrase or a [phrase, number] pair; "
                    f"got {shown(entry)}"
                )
    return phrases


def _as_models_write(phrase: str) -> str:
    """Copied from a web page, a phrase may have forms of spaces and accents that never match."""
    return re.sub(r"(?<=\S)\xa0(?=\S)", " ", unicodedata.normalize("NFC", phrase))
