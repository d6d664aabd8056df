"""A list of phrases, as clients write it."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from samplerkit.steps.values import items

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
