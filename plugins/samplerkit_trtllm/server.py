"""Our settings as top-level fields of trtllm-serve's completions and chat completions.

The request models forbid unknown fields, so a middleware takes ours out of the body first.
"""

import json
import os
from contextvars import ContextVar
from typing import Any

from samplerkit import Settings, SettingsError
from samplerkit.foreign_fields import is_idle
from samplerkit.handover import NEUTRAL
from samplerkit.serving import is_setting, load_defaults, pick, resolve
from samplerkit_trtllm.params import attach, engine_fields, sampling_params, share_out

ROUTES = ("/v1/completions", "/v1/chat/completions")

_due: ContextVar[tuple[Settings, Any] | None] = ContextVar("samplerkit_due", default=None)


def extend(server: Any) -> None:
    llm = server.generator if hasattr(server, "generator") else server.llm
    config = os.environ.get("SAMPLERKIT_CONFIG")
    defaults = load_defaults(config) if config else {}
    if defaults:
        # Defaults that would get every request refused stop the server instead.
        sampling_params(resolve(defaults), llm)
    server.app.add_middleware(Admission, server=server, llm=llm, defaults=defaults)


def add_chain(params: Any) -> Any:
    """For the result of `to_sampling_params`. The handlers turn an exception into a 400."""
    if due := _due.get():
        attach(params, *due)
    return params


class Admission:
    def __init__(self, app: Any, server: Any, llm: Any, defaults: dict[str, Any]) -> None:
        self.app, self.server, self.llm, self.defaults = app, server, llm, defaults

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope.get("method") != "POST" or not scope["path"].endswith(ROUTES):
            await self.app(scope, receive, send)
            return
        from starlette.requests import ClientDisconnect, Request

        try:
            body, chain = self._admit(await Request(scope, receive).body())
        except ClientDisconnect:
            return
        except SettingsError as error:
            await self.server.create_error_response(str(error))(scope, receive, send)
            return
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        headers = [header for header in scope["headers"] if header[0] != b"content-length"]
        scope["headers"] = [*headers, (b"content-length", b"%d" % len(body))]
        token = _due.set(None if chain is None else (chain, self.llm))
        try:
            await self.app(scope, replay, send)
        finally:
            _due.reset(token)

    def _admit(self, body: bytes) -> tuple[bytes, Settings | None]:
        """The body for the engine, and the settings that are left for the chain."""
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            return body, None  # The engine has its own answer to that.
        if not isinstance(fields, dict):
            return body, None
        asked = pick(fields)
        theirs = {
            name: value
            for name, value in fields.items()
            if not (is_setting(name) or is_idle(name, fields))
        }
        defaults = self.defaults if _takes_defaults(fields) else {}
        if len(theirs) == len(fields) and not defaults:
            return body, None
        settings = resolve(self._model_defaults(), defaults, asked)
        division = share_out(settings, self.llm, bool(fields.get("use_beam_search")))
        for name, value in engine_fields(settings, division).items():
            if division.chain is not None or name in settings.model_fields_set:
                theirs[name] = value
        return json.dumps(theirs).encode(), division.chain

    def _model_defaults(self) -> dict[str, Any]:
        """Empty unless the engine is set to use the model's generation_config.json."""
        values = getattr(self.llm, "_generation_config_explicit_values", None) or {}
        return pick({name: values[name] for name in NEUTRAL if name in values})


def _takes_defaults(fields: dict[str, Any]) -> bool:
    """Tool calls and structured output must be free to repeat, and beams would be refused."""
    calls_tools = fields.get("tools") and fields.get("tool_choice") != "none"
    shape = fields.get("response_format")
    is_structured = isinstance(shape, dict) and shape.get("type") != "text"
    return not (calls_tools or is_structured or fields.get("use_beam_search"))
