"""`custom_token_bans` and `ban_eos_token`, which the engine applies."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from samplerkit.errors import SettingsError, shown

BAN_FIELDS = ("custom_token_bans", "ban_eos_token")
_MOST_BANS = 1024
_IDS, _SWITCH = TypeAdapter(list[int]), TypeAdapter(bool)


def read_bans(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the two that were sent, checked."""
    bans: dict[str, Any] = {}
    if (ids := fields.get("custom_token_bans")) is not None:
        bans["custom_token_bans"] = token_ids(ids or [])
    if (switch := fields.get("ban_eos_token")) is not None:
        try:
            bans["ban_eos_token"] = _SWITCH.validate_python(switch or False)
        except ValidationError:
            message = f"ban_eos_token should be true or false; got {shown(switch)}"
            raise SettingsError(message) from None
    return bans


def token_ids(bans: Any) -> list[int]:
    """A list, one id, or ids between commas."""
    items = bans.strip("[], ").split(",", _MOST_BANS) if isinstance(bans, str) else bans
    if isinstance(items, list) and len(items) > _MOST_BANS:
        raise SettingsError(f"custom_token_bans should have at most {_MOST_BANS} tokens")
    try:
        return _IDS.validate_python(
            [items] if type(items) is int else [] if items == [""] else items
        )
    except ValidationError:
        raise SettingsError(f"custom_token_bans should be token ids; got {shown(bans)}") from None
