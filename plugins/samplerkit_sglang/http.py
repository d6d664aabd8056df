"""Admission of an HTTP request, before the engine drops our fields and before a stream begins."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import HTTPException
from sglang.srt.entrypoints import http_server

from samplerkit import SettingsError
from samplerkit.engine.http import as_response_format, exchange, report, translate_body
from samplerkit.engine.wiring import Call
from samplerkit_sglang.admission import FrontEnd, Reading, engines_params
from samplerkit_sglang.transport import TICKET

# By the name of the route's function, or by the key that tells /invocations what it has got.
_KINDS = {
    "openai_v1_completions": http_server.CompletionRequest,
    "openai_v1_chat_completions": http_server.ChatCompletionRequest,
    "v1_responses_request": http_server.ResponsesRequest,
    "anthropic_v1_messages": http_server.AnthropicMessagesRequest,
}
_INVOKED = {"messages": http_server.ChatCompletionRequest, "prompt": http_server.CompletionRequest}


@asynccontextmanager
async def admit_body(call: Call) -> AsyncIterator[None]:
    """FastAPI then validates the same dict."""
    yield
    body, current = call.result, exchange.get()
    if current is None or current.route is not None or not isinstance(body, dict):
        return
    current.route = route = call.instance.scope["route"].name
    front, kind = http_server.get_global_state().tokenizer_manager.samplerkit, _KINDS.get(route)
    if route == "sagemaker_invocations":
        kind = next((_INVOKED[key] for key in _INVOKED if key in body), None)
    try:
        readings = _read_params(front, body) if route == "generate_request" else []
        for fields, engine, request in readings if kind is None else [_read(front, body, kind)]:
            ends = front.end_ids(fields.get("stop_token_ids"))
            plan = await front.server.admit(fields, engine, request, ends)
            current.admitted.append((plan, request))
            report(plan)
    except SettingsError as error:
        raise HTTPException(400, str(error)) from None


def _read(front: FrontEnd, body: dict[str, Any], kind: Any) -> Reading:
    if "ebnf" in kind.model_fields:
        has_own_schema = "json_schema" in kind.model_fields and type(body.get("json_schema")) is str
        translate_body(body, None if has_own_schema else as_response_format)
    defaults = {"temperature": 0.7} if kind is http_server.ResponsesRequest else {}
    if kind is not http_server.CompletionRequest:
        defaults |= front.manager.model_config.get_default_sampling_params()
    return front.read(body, kind.model_fields, model_defaults=defaults)


def _read_params(front: FrontEnd, body: dict[str, Any]) -> list[Reading]:
    """/generate has one set of parameters, or one for each prompt. It refuses unknown names."""
    given, readings = body.get("sampling_params") or {}, []
    is_starting = front.manager.server_status.name == "Starting"
    for ticket, params in enumerate(given if isinstance(given, list) else [given]):
        # The engine warms itself up with 8 tokens, and stops if a policy's limits refuse that.
        is_warm_up = is_starting and params.get("max_new_tokens") == 8
        readings.append(front.read_params(params, is_covered=not is_warm_up))
        for name in params.keys() - engines_params(params):
            del params[name]
        if ticket:
            params["custom_params"] = (params.get("custom_params") or {}) | {TICKET: ticket}
    return readings
