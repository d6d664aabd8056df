"""Banned tokens, which the engine applies, and `banned_tokens`, which may hold phrases too."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from samplerkit.errors import SettingsError, shown

BAN_FIELDS = ("custom_token_bans", "ban_eos_token")
MOST_BANS = 1024
# A server refuses more than it can ban. Elsewhere the rest of such a file is still of use.
MOST_BANS_IN_A_FILE = 1_000_000

_IDS = TypeAdapter(list[Annotated[int, Field(ge=0, lt=2**31)]])
_SWITCH = TypeAdapter(bool)
_ONLY_NUMBERS = re.compile(r"[\d, ]*")


class BannedTokens(NamedTuple):
    ids: list[int]
    phrases: list[str]
    # SillyTavern would ban each token of such a line. We have no such sampler.
    bare_lines: list[str]


def read_bans(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A request's `BAN_FIELDS`, checked. An empty list counts as not sent."""
    bans: dict[str, Any] = {}
    ids = []
    if listed := fields.get("custom_token_bans"):
        ids += token_ids(listed)
    if mixed := fields.get("banned_tokens"):
        ids += split_sent_bans(mixed).ids
    if ids:
        bans["custom_token_bans"] = ids
    if (switch := fields.get("ban_eos_token")) is not None:
        bans["ban_eos_token"] = read_switch("ban_eos_token", switch)
    return bans


def read_switch(name: str, value: Any) -> bool:
    try:
        return _SWITCH.validate_python(value or False)
    except ValidationError:
        raise SettingsError(f"{name} should be true or false; got {shown(value)}") from None


def token_ids(value: Any, name: str = "custom_token_bans", most: int = MOST_BANS) -> list[int]:
    """From a list, one id, or ids between commas."""
    items: Any
    if isinstance(value, str):
        items = [item for item in value.strip("[], ").split(",", most) if item.strip()]
    else:
        items = [value] if type(value) is int else value
    if isinstance(items, list) and len(items) > most:
        raise SettingsError(f"{name} should have at most {most} tokens")
    try:
        return _IDS.validate_python(items)
    except ValidationError:
        raise SettingsError(f"{name} should be token ids; got {shown(value)}") from None


def split_sent_bans(value: Any) -> BannedTokens:
    """A request's `banned_tokens`. TabbyAPI's clients write ids between commas."""
    if isinstance(value, str) and _ONLY_NUMBERS.fullmatch(value):
        return BannedTokens(token_ids(value, "banned_tokens"), [], [])
    return split_bans(value, "banned_tokens", MOST_BANS)


def split_bans(value: Any, name: str, most: int) -> BannedTokens:
    """KoboldCpp has a list of phrases, and TabbyAPI one of ids. SillyTavern has a line for each
    ban, with ids in brackets and a phrase in quotes.
    """
    phrases, bare_lines = [], []
    if isinstance(value, str):
        id_lists = []
        for line in filter(None, map(str.strip, value.split("\n"))):
            if line.startswith("[") and line.endswith("]"):
                id_lists.append(line[1:-1])
            elif line.startswith('"') and line.endswith('"'):
                phrases.append(line[1:-1])
            else:
                bare_lines.append(line)
        value = ",".join(id_lists)
    elif isinstance(value, list):
        phrases = [ban for ban in value if isinstance(ban, str)]
        value = [ban for ban in value if not isinstance(ban, str)]
    return BannedTokens(token_ids(value, name, most), phrases, bare_lines)
