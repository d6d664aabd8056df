"""A list of phrases, as clients write it."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from samplerkit.steps.values import items

MOST_PHRASES = 10_000
LONGEST_PHRASE = 256
MOST_CHARACTERS = 500_000
# As JSON text, each phrase also has its quotes and a separator.
_LONGEST_TEXT = MOST_CHARACTERS + 4 * MOST_PHRASES

_JOINT = "\0"
_LISTS_KEPT = 32

_BETWEEN_SLASHES = re.compile(r"/(?P<body>.+)/(?P<flags>[gimsuy]*)")
_SPECIAL_OR_SPACE = re.compile(r"[\\|?*+(\[^$]|\w \w")
_ONLY_IN_A_REGEX = re.compile(
    r"""
      ^\\b.*\\b$            # \bword\b
    | \\[sdw][*+]           # \s+
    | \(\?[:=!<i]           # (?:  (?i)
    | \([^()|]+\|[^()]*\)   # (this|that)
    | \[\^[^\[\]]+\][*+{]   # [^.]*
    | [.\])]\{\d+,\d*\}     # .{3,60}
    """,
    re.VERBOSE,
)


def _phrases(value: Any) -> tuple[str, ...]:
    """Checked here as a whole: pydantic would describe each of thousands of bad items."""
    # TabbyAPI's clients may send one phrase without a list.
    if isinstance(value, str) and not value.lstrip().startswith(("[", '"')):
        if "\n" in value.strip():
            raise ValueError("should be a list, not a phrase on each line")
        value = [value]
    listed = items(value, MOST_PHRASES, _LONGEST_TEXT)
    try:
        text = _JOINT.join(listed)
    except TypeError:
        raise ValueError("should be a list of strings") from None
    if len(text) > MOST_CHARACTERS or text.count(_JOINT) != len(listed) - 1:
        return _checked(listed)
    return _checked_once(text)


@lru_cache(maxsize=_LISTS_KEPT)
def _checked_once(text: str) -> tuple[str, ...]:
    """A client sends its list with each request. Joined, that is much quicker to look up."""
    return _checked(text.split(_JOINT))


def _checked(phrases: Collection[str]) -> tuple[str, ...]:
    lengths = [len(phrase) for phrase in phrases]
    if (longest := max(lengths, default=0)) > LONGEST_PHRASE:
        raise ValueError(f"should have at most {LONGEST_PHRASE} characters each, not {longest}")
    if (total := sum(lengths)) > MOST_CHARACTERS:
        raise ValueError(f"should have at most {MOST_CHARACTERS} characters in all, not {total}")
    try:
        "".join(phrases).encode()
    except UnicodeError:
        raise ValueError("should be valid Unicode") from None
    return tuple(dict.fromkeys(filter(None, phrases)))


# Unlike a validator that runs before pydantic's, a plain one spares the list a second walk.
_AS_IT_IS = PlainSerializer(lambda phrases: phrases, return_type=tuple[str, ...])
Phrases = Annotated[tuple[str, ...], PlainValidator(_phrases), _AS_IT_IS]


@lru_cache(maxsize=_LISTS_KEPT)
def regular_expressions(phrases: tuple[str, ...]) -> tuple[str, ...]:
    """The phrases that were plainly not meant as text, which is all that we take them for."""
    return tuple(filter(_is_regular_expression, phrases))


def _is_regular_expression(phrase: str) -> bool:
    # A path such as /usr/bin/ is between slashes too.
    slashed = _BETWEEN_SLASHES.fullmatch(phrase)
    if slashed and (slashed["flags"] in ("i", "gi") or _SPECIAL_OR_SPACE.search(slashed["body"])):
        return True
    return bool(_ONLY_IN_A_REGEX.search(phrase))
