"""What the plugin adds to the engine's web app."""

from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.requests import HTTPConnection

from samplerkit import SettingsError
from samplerkit.engine import forwarded
from samplerkit.engine.http import ReplyHeader, exchange, start_counters, translate_body
from samplerkit_vllm.engine import ADMISSION, HTTP, Engine
from samplerkit_vllm.front_end import front_end_of
from samplerkit_vllm.routes import CONVERTED_PATHS, TRANSLATED_PATHS


def before_routes(app: FastAPI, engine: Engine) -> None:
    async def before_validation(connection: HTTPConnection) -> None:
        with engine.refusing():
            await _read_body(engine, connection)

    start_counters()
    app.add_middleware(ReplyHeader)
    app.router.dependencies.append(Depends(before_validation))


def after_routes(app: FastAPI) -> None:
    routes: dict[str, Any] = {getattr(route, "path", ""): route for route in app.routes}
    if "/tokenize" in routes and "/v1/tokenize" not in routes:
        route = routes["/tokenize"]
        app.post("/v1/tokenize", dependencies=route.dependencies)(route.endpoint)


async def _read_body(engine: Engine, connection: HTTPConnection) -> None:
    """FastAPI runs this between parsing the body and validating it, on the same dict."""
    client = getattr(connection.app.state, "engine_client", None)
    front = front_end_of(getattr(client, "input_processor", None))
    if front is not None and not front.serves_http:
        front.serves_http = True
        # The tool parser was not known at start. The first request is usually a health check.
        front.server.read_vocabulary()
    path = connection.url.path
    if not (isinstance(connection, Request) and path.endswith(TRANSLATED_PATHS + CONVERTED_PATHS)):
        return
    try:
        body = await connection.json()
    except (ValueError, RecursionError):
        return  # The engine has its own answer to that.
    if not isinstance(body, dict):
        return
    if fault := engine.fault(HTTP, load=False) or engine.fault(ADMISSION, load=False):
        if ours := forwarded(body, engine.capabilities(None)):
            raise SettingsError(f"{', '.join(ours)} cannot be used with {fault}")
    elif current := exchange.get():
        current.body = body
        if path.endswith(TRANSLATED_PATHS):
            translate_body(body, lambda kind, value: ("structured_outputs", {kind: value}))
