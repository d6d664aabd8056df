"""The kit for a server: what SillyTavern and llama.cpp's clients send besides samplers."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from samplerkit.config.fields import check
from samplerkit.config.foreign_fields import LACKING
from samplerkit.config.reading import is_setting
from samplerkit.engine.capabilities import Capabilities
from samplerkit.errors import SettingsError, shown
from samplerkit.text.breakers import text_breakers
from samplerkit.text.vocabulary import Vocabulary

__all__ = ["engines_fields", "prepare_breakers", "translate_body"]

_MOST_BANS = 1024
_IDS = TypeAdapter(list[int])
_CONSTRAINTS = {
    "guided_json": "json",
    "json_schema": "json",
    "guided_grammar": "grammar",
    "grammar": "grammar",
}

# Fields for other back ends that ask nothing of a server: always, when empty, or when they only
# repeat another field.
_NOTES = ("api_type", "api_server", "cache_prompt", "num_ctx", "truncation_length")
_OFF_WHEN_EMPTY = (
    *("logit_bias", "custom_token_bans", "ban_eos_token", "grammar_string", "negative_prompt"),
    *("speculative_ngram", *_CONSTRAINTS),
)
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
        field, translated = constrain(*(("json_object", True) if value == {} else (kind, value)))
        if body.get(field) not in (None, translated):
            raise SettingsError(f"{name} cannot be used with another schema or grammar")
        body[field] = translated


def engines_fields(body: Mapping[str, Any]) -> dict[str, Any]:
    """For an engine that forbids unknown fields: the body without ours and the idle ones."""
    return {name: body[name] for name in body if not (is_setting(name) or _is_idle(name, body))}


def prepare_breakers(breakers: object, vocabulary: Vocabulary) -> None:
    """Call on another thread: new breakers can take 0.1 s, for which `admit` then need not wait."""
    with suppress(SettingsError):
        strings = check("dry_sequence_breakers", breakers)
        if isinstance(strings, tuple):
            text_breakers(vocabulary, strings)


def token_bans(fields: Mapping[str, Any], engine: Capabilities) -> tuple[int, ...]:
    bans = _ids(fields.get("custom_token_bans") or [])
    bans_eos = fields.get("ban_eos_token") is True
    if (bans or bans_eos) and not engine.most_bans:
        name = "custom_token_bans" if bans else "ban_eos_token"
        raise SettingsError(f"{name} cannot be used with this engine")
    for token in bans:
        if engine.vocab_size is not None and not 0 <= token < engine.vocab_size:
            raise SettingsError(f"custom_token_bans has {shown(token)}, which is no token")
    if bans_eos and engine.eos_id is not None:
        bans.append(engine.eos_id)
    biased = map(str, fields.get("logit_bias") or ()) if bans else ()
    if len({*map(str, bans), *biased}) > engine.most_bans:
        raise SettingsError(f"custom_token_bans and logit_bias have over {engine.most_bans} tokens")
    return tuple(bans)


def _is_idle(name: str, body: Mapping[str, Any]) -> bool:
    """Whether a server that lacks this field of the body still does all that the client asks."""
    value = body[name]
    if name in LACKING:
        return value in (None, "", "[]", [], *LACKING[name])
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
        body["custom_token_bans"] = _ids(body.get("custom_token_bans") or []) + bans


def _ids(bans: Any) -> list[int]:
    """A list, or ids between commas."""
    items = bans.strip("[], ").split(",", _MOST_BANS) if isinstance(bans, str) else bans
    if isinstance(items, list) and len(items) > _MOST_BANS:
        raise SettingsError(f"custom_token_bans should have at most {_MOST_BANS} tokens")
    try:
        return _IDS.validate_python([] if items == [""] else items)
    except ValidationError:
        raise SettingsError(f"custom_token_bans should be token ids; got {shown(bans)}") from None
