"""Our settings as top-level fields of trtllm-serve's completions and chat completions.

The request models forbid unknown fields, so a middleware takes ours out of the body first.
"""

import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from samplerkit import SettingsError
from samplerkit.engine import Capabilities, Plan, Request
from samplerkit.engine.http import ReplyHeader, Server, engines_fields, report, translate_body
from samplerkit_trtllm import params
from samplerkit_trtllm.engine import THINKING_BUDGET, capabilities, is_tensorrt_backend

ROUTES = ("/v1/completions", "/v1/chat/completions")
UNCOVERED_ROUTES = ("/v1/responses", "/v1/messages")
# With this header, the router of disaggregated serving sends its workers msgpack.
MSGPACK = (b"x-trtllm-msgpack", b"1")

_due: ContextVar[tuple[Plan, Any] | None] = ContextVar("samplerkit_due", default=None)


def extend(server: Any) -> None:
    llm = server.generator if hasattr(server, "generator") else server.llm
    config, logger = os.environ.get("SAMPLERKIT_CONFIG") or None, logging.getLogger("samplerkit")
    # The engine's own logger is not of the logging module, so nothing would show the policy.
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
    if not (hasattr(llm, "args") and hasattr(llm, "tokenizer")):  # An image or video server.
        if config is not None:
            logger.warning("SAMPLERKIT_CONFIG is not used: this server generates no text")
        return
    ours = Server(config, lambda: _capabilities(llm, {}), logger)
    server.app.add_middleware(Middleware, server=server, llm=llm, ours=ours)
    server.app.add_middleware(ReplyHeader)


def add_chain(converted: Any) -> Any:
    """For the result of `to_sampling_params`. The handlers turn an exception into a 400."""
    if due := _due.get():
        plan, llm = due
        converted.max_tokens = plan.budget("max_tokens", converted.max_tokens)
        params.add_chain(converted, plan, llm, is_served=True)
        report(plan)
    return converted


class Middleware:
    def __init__(self, app: Any, server: Any, llm: Any, ours: Server) -> None:
        self.app, self.server, self.llm, self.ours = app, server, llm, ours

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        path = scope["path"] if scope.get("method") == "POST" else ""
        if path.endswith(UNCOVERED_ROUTES) and self.ours.policy().has_rules:
            message = "this route cannot be used under a policy with force or limits"
            await self.server.create_error_response(message)(scope, receive, send)
            return
        if not path.endswith(ROUTES):
            await self.app(scope, receive, send)
            return
        from starlette import requests

        try:
            body = await requests.Request(scope, receive).body()
            fields, encode = _decode(body, scope["headers"])
            plan = None
            # The engine has its own answer to a body that is no object.
            if isinstance(fields, dict):
                theirs, plan = await self._admit(fields)
                body = encode(theirs)
        except requests.ClientDisconnect:
            return
        except SettingsError as error:
            await self.server.create_error_response(str(error))(scope, receive, send)
            return
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        headers = [header for header in scope["headers"] if header[0] != b"content-length"]
        scope["headers"] = [*headers, (b"content-length", b"%d" % len(body))]
        token = _due.set(None if plan is None else (plan, self.llm))
        try:
            await self.app(scope, replay, send)
        finally:
            _due.reset(token)

    async def _admit(self, fields: dict[str, Any]) -> tuple[dict[str, Any], Plan]:
        """The fields for the engine, and the plan."""
        guided = getattr(self.llm.args, "guided_decoding_backend", None)
        translate_body(fields, _response_format if guided else None)
        # Empty unless the engine is set to use the model's generation_config.json.
        model_defaults = getattr(self.llm, "_generation_config_explicit_values", None) or {}
        request = Request.of(fields, model_defaults=model_defaults)
        engine = _capabilities(self.llm, fields)
        plan = await self.ours.admit(fields, engine, request, params.end_ids(self.llm))
        theirs = engines_fields(fields)
        for name, value in params.engine_fields(plan).items():
            if plan.chain_samples or name in plan.settings.model_fields_set:
                theirs[name] = value
        if (budget := plan.budget(THINKING_BUDGET, fields.get(THINKING_BUDGET))) is not None:
            theirs[THINKING_BUDGET] = budget
        return theirs, plan


def _decode(body: bytes, headers: Any) -> tuple[Any, Callable[[Any], bytes]]:
    """The body's content, or None if it is unreadable, and how to encode it again."""
    # JSON comes first, whatever the header says: a release that ignores the header would read it.
    with suppress(ValueError, RecursionError):
        return json.loads(body), _encode_json
    if MSGPACK in headers and find_spec("msgspec"):  # Without it, the engine reads none either.
        from msgspec import DecodeError, msgpack

        with suppress(DecodeError, ValueError, RecursionError):
            return msgpack.decode(body, type=dict[str, Any]), msgpack.encode
    return None, _encode_json


def _encode_json(fields: Any) -> bytes:
    return json.dumps(fields).encode()


def _capabilities(llm: Any, fields: dict[str, Any]) -> Capabilities:
    # There the guard could only force an end token, and a client could not tell.
    no_guard = "the TensorRT backend of trtllm-serve" if is_tensorrt_backend(llm) else None
    return replace(capabilities(llm, fields), no_guard=no_guard)


def _response_format(kind: str, value: Any) -> tuple[str, Any]:
    formats = {
        "json": {"type": "json", "schema": value},
        "grammar": {"type": "ebnf", "ebnf": value},
    }
    return "response_format", formats.get(kind, {"type": kind})
