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
    letters = _SEPARATORS.sub("", key)
    alphabet = frozenset(letters)
    for name, its_alphabet in _names(known).items():
        # Two quick tests that rule out nearly every name.
        if abs(len(name) - len(letters)) > 2 or len(alphabet ^ its_alphabet) > 4:
            continue
        if max(len(name), len(letters)) <= _SHORT and alphabet != its_alphabet:
            continue
        if _are_near(letters, name, _spare(letters), _spare(name)):
            return True
    return False


def _are_near(one: str, other: str, spare_of_one: int, spare_of_other: int) -> bool:
    """Whether they become equal if each loses at most so many letters.

    That covers a letter that is missing, added, wrong or swapped with its neighbour.
    """
    if min(spare_of_one, spare_of_other) < 0:
        return False
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    if not (one and other):
        return len(one) <= spare_of_one and len(other) <= spare_of_other
    if _are_near(one[1:], other, spare_of_one - 1, spare_of_other):
        return True
    return _are_near(one, other[1:], spare_of_one, spare_of_other - 1)


def _spare(letters: str) -> int:
    return 2 if len(letters) >= _LONG else 1


@cache
def _names(known: Registry) -> dict[str, frozenset[str]]:
    """Each name's letters, with the set of them. `known` is the cache's key."""
    names = [*spellings(), *BAN_FIELDS, PHRASE_FILE, "preset"]
    joined = (_SEPARATORS.sub("", name) for name in names)
    return {letters: frozenset(letters) for letters in joined}
