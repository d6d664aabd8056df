"""Fields of a preset that steer a reply but are not sampler settings. Any format may have them."""

import re
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from samplerkit.config.fields import check
from samplerkit.config.presets.draft import Draft
from samplerkit.errors import SettingsError
from samplerkit.steps.phrase_lists import LONGEST_PHRASE

_IDS = TypeAdapter(list[Annotated[int, Field(ge=0, lt=2**31)]])
_SWITCH = TypeAdapter(bool)
# Only a request can ask for these. Each has the value, besides the empty ones, that asks nothing.
_ONLY_IN_REQUESTS: dict[str, Any] = {
    **dict.fromkeys(("logit_bias", "grammar", "grammar_string", "guided_grammar", "guided_json")),
    **dict.fromkeys(("json_schema", "response_format", "ignore_eos", "ignore_eos_token")),
    **dict.fromkeys(("max_tokens", "min_tokens", "min_new_tokens", "min_length")),
    **dict.fromkeys(("stop", "stop_token_ids", "stopping_strings")),
    "num_beams": 1,
    "sampler_seed": -1,
}
# Programs save these with every preset, whether or not its author chose them.
_LENGTHS = ("max_length", "max_new_tokens", "genamt", "truncation_length")


def read_request_fields(draft: Draft) -> None:
    if as_switch(draft.get("send_banned_tokens")) is not False:
        _read_banned_tokens(draft, "banned_tokens")
        _read_banned_tokens(draft, "global_banned_tokens")
    ban_ids(draft, "custom_token_bans", draft.get("custom_token_bans"))
    ban_eos(draft, "ban_eos_token", draft.get("ban_eos_token"))
    for name, neutral in _ONLY_IN_REQUESTS.items():
        if draft.is_set(name) and draft.get(name) != neutral:
            draft.ineffective.append(f"{name}, which only a request can set")
    if lengths := list(filter(draft.is_set, _LENGTHS)):
        draft.notes.append(f"Lengths are not read from a preset: {', '.join(lengths)}")


def ban_ids(draft: Draft, name: str, ids: Any) -> None:
    """`ids` is a list, or has commas between them."""
    if ids is None:
        return
    if isinstance(ids, str):
        ids = [token for token in ids.strip("[] ").split(",") if token.strip()]
    try:
        ids = _IDS.validate_python(ids)
    except ValidationError:
        draft.ineffective.append(f"{name}, which should be a list of token ids")
    else:
        draft.bans.setdefault("custom_token_bans", []).extend(ids)


def ban_eos(draft: Draft, name: str, value: Any) -> None:
    if (is_on := as_switch(value)) is not None:
        draft.bans["ban_eos_token"] = is_on or draft.bans.get("ban_eos_token", False)
    elif value not in (None, ""):
        draft.ineffective.append(f"{name}, which should be true or false")


def as_switch(value: Any) -> bool | None:
    try:
        return _SWITCH.validate_python(value)
    except ValidationError:
        return None


def _read_banned_tokens(draft: Draft, name: str) -> None:
    """SillyTavern has a line for each ban, with ids in brackets and a string in quotes. KoboldCpp
    has a list of strings.
    """
    bans, strings = draft.get(name), []
    if isinstance(bans, str):
        lines = [line.strip() for line in bans.split("\n") if line.strip()]
        lists = [line[1:-1] for line in lines if line[0] + line[-1] == "[]"]
        strings = [line[1:-1] for line in lines if line[0] + line[-1] == '""']
        if len(lists) + len(strings) < len(lines):
            draft.ineffective.append(f"text without quotes in {name}; quoted, it would be banned")
        if any("{{" in string for string in strings):
            draft.ineffective.append(f"the macros in {name}: they stay as text")
        if any(re.search(r'"\s*,\s*"', string) for string in strings):
            draft.ineffective.append(f"the commas between quotes in {name}: a line is one phrase")
        bans = ",".join(lists) or None
    elif isinstance(bans, list):
        strings = [ban for ban in bans if isinstance(ban, str)]
        bans = [ban for ban in bans if not isinstance(ban, str)]
    ban_ids(draft, name, bans)
    # The file's program has no such limits, so the rest of the file has to open all the same.
    if any(len(string) > LONGEST_PHRASE for string in strings):
        draft.ineffective.append(f"the strings in {name} of over {LONGEST_PHRASE} characters")
    if strings := [string for string in strings if len(string) <= LONGEST_PHRASE]:
        strings = [*dict.fromkeys([*draft.layer.get("banned_strings", ()), *strings])]
        try:
            draft.layer["banned_strings"] = check("banned_strings", strings, name)
        except SettingsError as error:
            draft.ineffective.append(f"the strings in {name}, as {error}")
