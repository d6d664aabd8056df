"""The tokens that the engine is to ban for a request."""

from collections.abc import Mapping
from typing import Any

from samplerkit.config.bans import read_bans
from samplerkit.config.layers import overlay
from samplerkit.config.policy import Choice
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.request import Request
from samplerkit.errors import SettingsError, shown


def token_bans(
    choice: Choice, sent: list[Mapping[str, Any]], engine: Capabilities, request: Request
) -> tuple[tuple[int, ...], list[str]]:
    """The tokens to ban, and the fields of the policy's bans that cannot hold for this request."""
    own = overlay(*map(read_bans, sent))
    wanted = overlay(*(dict(profile.bans) for profile in choice.defaults), own)
    tokens: list[int] = []
    lifted = []
    for name in filter(wanted.get, wanted):
        ids = [engine.eos_id] if name == "ban_eos_token" else wanted[name]
        # Once a grammar is complete, the end token is the only one that it allows.
        empties = request.has_grammar and engine.eos_id in ids
        if not engine.most_bans or empties:
            if name in own:
                what = "a schema or grammar, if it bans the end token" if empties else "this engine"
                raise SettingsError(f"{name} cannot be used with {what}")
            lifted.append(name)
            continue
        tokens += [token for token in ids if token is not None]
    for token in tokens:
        if engine.vocab_size is not None and not 0 <= token < engine.vocab_size:
            raise SettingsError(f"custom_token_bans has {shown(token)}, which is no token")
    biased = [str(token) for part in sent if tokens for token in part.get("logit_bias") or ()]
    if len({*map(str, tokens), *biased}) > engine.most_bans:
        raise SettingsError(f"custom_token_bans and logit_bias have over {engine.most_bans} tokens")
    return tuple(tokens), lifted
