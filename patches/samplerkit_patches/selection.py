"""From the words that users write to the patches that they mean."""

from collections.abc import Iterable
from functools import cache

from samplerkit import hooks
from samplerkit_patches.patch import Patch, PatchError


@cache
def registry() -> dict[str, Patch]:
    found = (patch for patch in hooks.patches() if isinstance(patch, Patch))
    return {patch.name: patch for patch in sorted(found, key=lambda patch: patch.name)}


def select(words: Iterable[str]) -> dict[str, bool]:
    """The chosen patches' names, each with whether it was asked for by that name.

    Words count from left to right: a patch, an engine or `all` adds, the same after a minus sign
    takes away, and `none` starts again.
    """
    chosen: dict[str, bool] = {}
    for word in words:
        if word == "none":
            chosen.clear()
        elif word.startswith("-"):
            for name in _expand(word[1:]):
                chosen.pop(name, None)
        else:
            for name in _expand(word):
                chosen[name] = chosen.get(name, False) or name == word
    return chosen


def _expand(word: str) -> list[str]:
    known = registry()
    names = [name for name, patch in known.items() if word in ("all", name, patch.engine)]
    if not names and word != "all":
        raise PatchError(
            f"There is no patch named {word!r}. Use all, none, an engine's name, "
            f"or one of: {', '.join(known)}"
        )
    return names
