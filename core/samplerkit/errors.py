"""How bad settings and failed steps are reported."""

import difflib
import reprlib
from collections.abc import Iterable

# At its usual depth of six, reprlib shows up to 46,656 items.
_SHALLOW = reprlib.Repr()
_SHALLOW.maxlevel = 2


class SettingsError(ValueError):
    """Settings that cannot be used. The message names the field or the file."""


class StepError(RuntimeError):
    """Another package's step raised while its request was running."""


class SettingsWarning(UserWarning):
    """Something in the settings has no effect."""


def shown(value: object) -> str:
    """A short, printable form of what a user sent."""
    try:
        return shortened(_SHALLOW.repr(value), 200)
    except ValueError:
        return "a huge number"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def unknown_name(name: str, known: Iterable[str], kind: str = "setting") -> str:
    nearest = difflib.get_close_matches(name[:64], list(known), n=1, cutoff=0)[0]
    return f"unknown {kind} {name[:64]!r}; the nearest is {nearest!r}"
