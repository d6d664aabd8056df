"""What SillyTavern and llama.cpp's clients send besides samplers, in vLLM's terms."""

import asyncio
import math
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.requests import HTTPConnection
from pydantic import TypeAdapter, ValidationError

from samplerkit.errors import SettingsError, shown
from samplerkit_vllm.admission import Admission

# The size of the engine's table of biases for a request.
MAX_BIASES = 1024
_CONSTRAINTS = {
    "guided_json": "json",
    "json_schema": "json",
    "guided_grammar": "grammar",
    "grammar": "grammar",
}
_IDS = TypeAdapter(list[int])


def before_routes(app: FastAPI) -> None:
    app.router.dependencies.append(Depends(_before_validation))


def after_routes(app: FastAPI) -> None:
    routes: dict[str, Any] = {getattr(route, "path", ""): route for route in app.routes}
    if "/tokenize" in routes and "/v1/tokenize" not in routes:
        route = routes["/tokenize"]
        app.post("/v1/tokenize", dependencies=route.dependencies)(route.endpoint)


def ban_tokens(request: Any, params: Any) -> None:
    """As a bias of minus infinity: the engine's least, -100, would leave the token live."""
    extra, admission = request.model_extra or {}, Admission.current
    bans = _ids(extra.get("custom_token_bans") or [])
    if admission is not None:
        if outside := [token for token in bans if not 0 <= token < admission.vocab_size]:
            raise SettingsError(f"custom_token_bans has {shown(outside[0])}, which is no token")
        if extra.get("ban_eos_token") is True and admission.eos_id is not None:
            bans.append(admission.eos_id)
    if bans:
        params.logit_bias = (params.logit_bias or {}) | dict.fromkeys(bans, -math.inf)
        if len(params.logit_bias) > MAX_BIASES:
            raise SettingsError(f"custom_token_bans and logit_bias have over {MAX_BIASES} tokens")


async def _before_validation(connection: HTTPConnection) -> None:
    """FastAPI runs this between parsing the body and validating it, on the same dict."""
    path = connection.url.path
    if not (isinstance(connection, Request) and path.endswith(("/completions", "/responses"))):
        return
    try:
        body = await connection.json()
    except ValueError:
        return
    if not isinstance(body, dict):
        return
    _translate(body)
    for fields in (body, body.get("vllm_xargs")):
        breakers = fields.get("dry_sequence_breakers") if isinstance(fields, dict) else None
        if breakers and Admission.current is not None:
            # Admission runs on the event loop, where many new breakers would stall every stream.
            await asyncio.to_thread(Admission.current.prepare, breakers)


def _translate(body: dict[str, Any]) -> None:
    if isinstance(body.get("logit_bias"), list):
        _translate_biases(body)
    for name, kind in _CONSTRAINTS.items():
        if body.get(name) in (None, ""):
            continue
        constraint = body.pop(name)
        translated = {"json_object": True} if constraint == {} else {kind: constraint}
        if body.get("structured_outputs") not in (None, translated):
            raise SettingsError(f"{name} cannot be used with another schema or grammar")
        body["structured_outputs"] = translated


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
    items = bans.strip("[], ").split(",", MAX_BIASES) if isinstance(bans, str) else bans
    if isinstance(items, list) and len(items) > MAX_BIASES:
        raise SettingsError(f"custom_token_bans should have at most {MAX_BIASES} tokens")
    try:
        return _IDS.validate_python([] if items == [""] else items)
    except ValidationError:
        raise SettingsError(f"custom_token_bans should be token ids; got {shown(bans)}") from None
