"""Fields of other programs that come close to our settings."""

from typing import Any

# Samplers that we lack, each with the values that leave it off. Empty values always do.
LACKING: dict[str, tuple[float, ...]] = {
    "skew": (0,),
    "rep_pen_slope": (0, 1),
    "rep_pen_decay": (0,),
    "repetition_decay": (0,),
    "encoder_rep_pen": (1,),
    "encoder_repetition_penalty": (1,),
    "presence_context_size": (0,),
    "frequency_context_size": (0,),
    "penalty_alpha": (0,),
    "guidance_scale": (1,),
    "banned_strings_case_sensitive": (0,),
    "dry_max_ngram": (0, 12),
    "dry_max_occurrences": (0, 8),
    "dry_early_exit_match_len": (0, 8),
}

# Real fields that would pass for a misspelt setting.
LOOK_ALIKES = frozenset(["banned_token_ids", "gc_threshold", "sampler", "tools_called"])


def is_off(name: str, value: Any) -> bool:
    """For one of `LACKING`."""
    return value in (None, "", "[]", []) or as_number(value) in LACKING[name]


def as_number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
