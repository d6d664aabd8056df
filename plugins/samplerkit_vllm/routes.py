"""What the plugin adds to the engine's web app."""

from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.requests import HTTPConnection

from samplerkit.engine.http import ReplyHeader, exchange, translate_body

_COVERED = ("/completions", "/completions/batch", "/responses", "/invocations")
_CONVERTED = ("/messages", "/v2/chat")


def before_routes(app: FastAPI) -> None:
    app.add_middleware(ReplyHeader)
    app.router.dependencies.append(Depends(_before_validation))


def after_routes(app: FastAPI) -> None:
    routes: dict[str, Any] = {getattr(route, "path", ""): route for route in app.routes}
    if "/tokenize" in routes and "/v1/tokenize" not in routes:
        route = routes["/tokenize"]
        app.post("/v1/tokenize", dependencies=route.dependencies)(route.endpoint)


async def _before_validation(connection: HTTPConnection) -> None:
    """FastAPI runs this between parsing the body and validating it, on the same dict."""
    client = getattr(connection.app.state, "engine_client", None)
    if front := getattr(getattr(client, "input_processor", None), "samplerkit", None):
        front.serves_http = True
    path = connection.url.path
    if not (isinstance(connection, Request) and path.endswith(_COVERED + _CONVERTED)):
        return
    try:
        body = await connection.json()
    except (ValueError, RecursionError):
        return  # The engine has its own answer to that.
    if isinstance(body, dict) and (current := exchange.get()):
        current.body = body
        if path.endswith(_COVERED):
            translate_body(body, lambda kind, value: ("structured_outputs", {kind: value}))
