"""What SillyTavern and llama.cpp's clients send besides samplers."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from samplerkit.config.bans import token_ids
from samplerkit.config.foreign_fields import LACKING, is_off
from samplerkit.config.names import NESTED_BUDGETS, settings_in
from samplerkit.errors import SettingsError

_CONSTRAINTS = {
    "guided_json": "json",
    "json_schema": "json",
    "guided_grammar": "grammar",
    "grammar": "grammar",
}

# Fields for other back ends that ask nothing of a server: always, when empty, or when they only
# repeat another field.
_NOTES = ("api_type", "api_server", "cache_prompt", "num_ctx", "truncation_length", "preset")
_OFF_WHEN_EMPTY = (
    *("logit_bias", "custom_token_bans", "grammar_string", "negative_prompt"),
    *("speculative_ngram", *_CONSTRAINTS),
)
# Fields that a server takes, and does nothing with.
_UNUSED = ("grammar_string", "negative_prompt", "sampler_order")
_COPIES = {
    "max_new_tokens": "max_tokens",
    "n_predict": "max_tokens",
    "num_predict": "max_tokens",
    "stopping_strings": "stop",
    "sampler_seed": "seed",
}


def translate_body(
    body: dict[str, Any], constrain: Callable[[str, Any], tuple[str, Any]] | None
) -> None:
    """Rewrite other programs' biases, schemas and grammars, before the engine validates the body.

    `constrain(kind, value)` gives the engine's field and its value for a "json" schema, a
    "grammar" or any "json_object". Without it those fields stay.
    """
    if isinstance(body.get("logit_bias"), list):
        _translate_biases(body)
    for name, kind in _CONSTRAINTS.items():
        if constrain is None or body.get(name) in (None, ""):
            continue
        value = body.pop(name)
        if value == {}:
            kind, value = "json_object", True
        field, translated = constrain(kind, value)
        if body.get(field) not in (None, translated):
            raise SettingsError(f"{name} cannot be used with another schema or grammar")
        body[field] = translated


def as_response_format(kind: str, value: Any) -> tuple[str, Any]:
    """A `constrain` for an engine with OpenAI's `response_format`, and a grammar as `ebnf`."""
    if kind == "grammar":
        return "ebnf", value
    if kind == "json_object":
        return "response_format", {"type": kind}
    try:
        schema = json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise SettingsError(f"json_schema and guided_json should be JSON: {error}") from None
    named = {"name": "reply", "schema": schema}
    return "response_format", {"type": "json_schema", "json_schema": named}


def engines_fields(body: Mapping[str, Any]) -> dict[str, Any]:
    """For an engine that forbids unknown fields: the body without ours and the idle ones."""
    ours = settings_in(body)
    theirs = {name: body[name] for name in body if not (name in ours or _is_idle(name, body))}
    for outer, budgets in NESTED_BUDGETS.items():
        fields = theirs.get(outer)
        if isinstance(fields, Mapping) and not fields.keys().isdisjoint(budgets):
            theirs[outer] = {key: value for key, value in fields.items() if key not in budgets}
            if not theirs[outer]:
                del theirs[outer]
    return theirs


def unused_fields(bodies: Iterable[Mapping[str, Any]]) -> list[str]:
    return [name for body in bodies for name in _UNUSED if body.get(name)]


def _is_idle(name: str, body: Mapping[str, Any]) -> bool:
    """Whether a server that lacks this field of the body still does all that the client asks."""
    value = body[name]
    if name in LACKING:
        return is_off(name, value)
    if name == "ban_eos_token":
        return True  # Admission has refused it, unless it is off.
    if name in _OFF_WHEN_EMPTY:
        return value in (None, "", [], False)
    if name in _COPIES:
        return bool(value == body.get(_COPIES[name]))
    return name in _NOTES or (name == "add_bos_token" and value is True)


def _translate_biases(body: dict[str, Any]) -> None:
    """llama.cpp takes [id, bias] pairs, where a bias of false is a ban."""
    pairs = body["logit_bias"]
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise SettingsError("logit_bias should be a mapping, or a list of [id, bias] pairs")
    body["logit_bias"] = {str(token): bias for token, bias in pairs if bias is not False} or None
    if bans := [token for token, bias in pairs if bias is False]:
        body["custom_token_bans"] = token_ids(body.get("custom_token_bans") or []) + bans
