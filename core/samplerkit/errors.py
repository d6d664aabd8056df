"""How bad settings and failed steps are reported."""

import difflib
import reprlib
from collections.abc import Iterable


class SettingsError(ValueError):
    """Settings that cannot be used. The message names the field or the file."""


class StepError(RuntimeError):
    """Another package's step raised while its request was running."""


class SettingsWarning(UserWarning):
    """Something in the settings has no effect."""


def shown(value: object) -> str:
    """A short, printable form of what a user sent."""
    try:
        return reprlib.repr(value)
    except ValueError:
        return "a huge number"


def unknown_name(name: str, known: Iterable[str], kind: str = "setting") -> str:
    nearest = difflib.get_close_matches(name[:64], list(known), n=1, cutoff=0)[0]
    return f"unknown {kind} {name[:64]!r}; the nearest is {nearest!r}"
