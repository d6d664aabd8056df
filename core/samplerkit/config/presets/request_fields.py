"""Fields of a preset that steer a reply but are not sampler settings. Any format may have them."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from samplerkit.config.fields import check_as
from samplerkit.config.presets.draft import Draft
from samplerkit.errors import SettingsError, shown
from samplerkit.steps import Setting

_SWITCH = TypeAdapter(bool)
_MAX_TOKENS = Setting(1, minimum=1)
# Only a request can ask for these. Each has the value, besides the empty ones, that asks nothing.
_ONLY_IN_REQUESTS: dict[str, Any] = {
    **dict.fromkeys(("logit_bias", "grammar", "grammar_string", "guided_grammar", "guided_json")),
    **dict.fromkeys(("json_schema", "response_format", "ignore_eos", "ignore_eos_token")),
    **dict.fromkeys(("min_tokens", "min_new_tokens", "min_length", "max_completion_tokens")),
    **dict.fromkeys(("stop", "stop_token_ids", "stopping_strings", "negative_prompt")),
    **dict.fromkeys(("n", "best_of", "num_beams"), 1),
    "sampler_seed": -1,
}
# Programs save these with every preset, whether or not its author chose them.
_LENGTHS = ("max_length", "max_new_tokens", "genamt", "truncation_length")


def read_request_fields(draft: Draft) -> None:
    # To other programs, 0 and -1 mean that there is no limit.
    if draft.is_set("max_tokens") and draft.get("max_tokens") != -1:
        draft.budgets["max_tokens"] = check_max_tokens(draft.get("max_tokens"))
    for name, neutral in _ONLY_IN_REQUESTS.items():
        if draft.is_set(name) and draft.get(name) != neutral:
            draft.only_for_requests.append(name)
    if lengths := list(filter(draft.is_set, _LENGTHS)):
        draft.notes.append(f"Lengths are not read from a preset: {', '.join(lengths)}")


def check_max_tokens(value: Any) -> int:
    try:
        return int(check_as(_MAX_TOKENS, value, "max_tokens"))
    except SettingsError:
        raise SettingsError(f"max_tokens should be a count; got {shown(value)}") from None


def as_switch(value: Any) -> bool | None:
    try:
        return _SWITCH.validate_python(value)
    except ValidationError:
        return None
