"""What a server refuses in a preset, where a program gets only a warning."""

import difflib

from samplerkit.config.bans import BAN_FIELDS
from samplerkit.config.misspellings import is_misspelt
from samplerkit.config.names import PHRASE_FILE, spellings, unknown_field
from samplerkit.config.presets.draft import Draft
from samplerkit.errors import SettingsError

# Any of these makes a file a policy.
POLICY_KEYS = ("presets", "for_tools", "force", "limits", "thinking_budgets")


def refuse_what_would_be_lost(draft: Draft, is_ours: bool) -> None:
    """Another program's file has fields of that program, but a slip in it is still a slip."""
    for key in draft.unknown:
        if is_ours or _is_a_slip(key):
            raise unknown_key(key)
    if is_ours and draft.lacking:
        raise SettingsError(
            f"{draft.lacking[0]} would have no effect: samplerkit lacks that sampler"
        )
    if is_ours and draft.only_for_requests:
        raise SettingsError(f"{draft.only_for_requests[0]} can only be set by a request")


def unknown_key(key: str) -> SettingsError:
    if key in POLICY_KEYS:
        return SettingsError(f"{key} cannot be here; it belongs at the top of a policy")
    others = ["preset", "max_tokens", PHRASE_FILE, *BAN_FIELDS, *POLICY_KEYS]
    return unknown_field(key, [*spellings(), *others], "key")


def _is_a_slip(key: str) -> bool:
    # TabbyAPI's `force` is within a setting, so that a misspelt one is named like top_k.forse.
    last = key.rpartition(".")[2][:64]
    return is_misspelt(key) or bool(difflib.get_close_matches(last, POLICY_KEYS, cutoff=0.8))
