"""Our settings as top-level fields of trtllm-serve's completions and chat completions.

The request models forbid unknown fields, so a middleware takes ours out of the body first.
"""

import json
import os
from contextvars import ContextVar
from typing import Any

from samplerkit import SettingsError
from samplerkit.engine import Plan, Request, admit, load_defaults
from samplerkit.engine.http import engines_fields, translate_body
from samplerkit_trtllm import params
from samplerkit_trtllm.engine import capabilities

ROUTES = ("/v1/completions", "/v1/chat/completions")

_due: ContextVar[tuple[Plan, Any] | None] = ContextVar("samplerkit_due", default=None)


def extend(server: Any) -> None:
    llm = server.generator if hasattr(server, "generator") else server.llm
    config = os.environ.get("SAMPLERKIT_CONFIG")
    defaults = load_defaults(config) if config else {}
    # Defaults that would get every request refused stop the server instead.
    admit({}, defaults, capabilities(llm, {}))
    server.app.add_middleware(Middleware, server=server, llm=llm, defaults=defaults)


def add_chain(converted: Any) -> Any:
    """For the result of `to_sampling_params`. The handlers turn an exception into a 400."""
    due = _due.get()
    return converted if due is None else params.add_chain(converted, *due)


class Middleware:
    def __init__(self, app: Any, server: Any, llm: Any, defaults: dict[str, Any]) -> None:
        self.app, self.server, self.llm, self.defaults = app, server, llm, defaults

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope.get("method") != "POST" or not scope["path"].endswith(ROUTES):
            await self.app(scope, receive, send)
            return
        from starlette import requests

        try:
            body, plan = self._admit(await requests.Request(scope, receive).body())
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

    def _admit(self, body: bytes) -> tuple[bytes, Plan | None]:
        """The body for the engine, and the plan unless the request is to stay as it is."""
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            return body, None  # The engine has its own answer to that.
        if not isinstance(fields, dict):
            return body, None
        guided = getattr(self.llm.args, "guided_decoding_backend", None)
        translate_body(fields, _response_format if guided else None)
        # Empty unless the engine is set to use the model's generation_config.json.
        model_defaults = getattr(self.llm, "_generation_config_explicit_values", None) or {}
        request = Request.of(fields, model_defaults=model_defaults)
        plan = admit(fields, self.defaults, capabilities(self.llm, fields), request)
        theirs = engines_fields(fields)
        for name, value in params.engine_fields(plan).items():
            if plan.chain is not None or name in plan.settings.model_fields_set:
                theirs[name] = value
        return json.dumps(theirs).encode(), plan if plan.engine else None


def _response_format(kind: str, value: Any) -> tuple[str, Any]:
    formats = {
        "json": {"type": "json", "schema": value},
        "grammar": {"type": "ebnf", "ebnf": value},
    }
    return "response_format", formats.get(kind, {"type": kind})
