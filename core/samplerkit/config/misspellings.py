"""Tell a misspelt setting from a field that is meant for the engine or for another plugin."""

import re
from functools import cache, lru_cache

from samplerkit.config.bans import BAN_FIELDS
from samplerkit.config.foreign_fields import LOOK_ALIKES
from samplerkit.config.names import PHRASE_FILE, spellings
from samplerkit.config.parts import PART_SETTINGS
from samplerkit.steps.registry import Registry, registry

# No other program has a field that starts like this and that we do not know.
_OUR_PREFIXES = ("dry_", "xtc_", "mirostat_", "dynatemp_", "loop_g", "loop_t", *PART_SETTINGS)
# In letters. Short names are close to many real ones, such as top_n to top_k or speed to seed.
_SHORT, _LONG, _LONGEST = 8, 12, 48
_SEPARATORS = re.compile(r"[\s_.-]")


def is_misspelt(key: str) -> bool:
    """For a normal key that is no setting. Its time does not grow with the key's length."""
    if key.startswith(_OUR_PREFIXES):
        return True
    return len(key) <= _LONGEST and key not in LOOK_ALIKES and _is_near_a_name(key, registry())


@lru_cache(maxsize=1024)
def _is_near_a_name(key: str, known: Registry) -> bool:
    """Two words are near if they become equal once each has lost a letter, or two if it is long.

    That covers a letter that is missing, added, wrong or swapped with its neighbour.
    """
    letters, names = _SEPARATORS.sub("", key), _names_by_shortening(known)
    for shortening in _shortenings(letters) & names.keys():
        for name in names[shortening]:
            if max(len(name), len(letters)) > _SHORT or set(name) == set(letters):
                return True
    return False


@cache
def _names_by_shortening(known: Registry) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for name in [*spellings(), *BAN_FIELDS, PHRASE_FILE, "preset"]:
        letters = _SEPARATORS.sub("", name)
        for shortening in _shortenings(letters):
            index.setdefault(shortening, []).append(letters)
    return index


def _shortenings(letters: str) -> set[str]:
    words = {letters}
    for _ in range(2 if len(letters) >= _LONG else 1):
        words |= {word[:at] + word[at + 1 :] for word in words for at in range(len(word))}
    return words
