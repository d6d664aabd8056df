"""What the plugin adds to the engine's web app."""

import asyncio
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.requests import HTTPConnection

from samplerkit.engine.http import prepare_breakers, translate_body


def before_routes(app: FastAPI) -> None:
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
        front.serve_this_request()
    path = connection.url.path
    if not (isinstance(connection, Request) and path.endswith(("/completions", "/responses"))):
        return
    try:
        body = await connection.json()
    except ValueError:
        return
    if not isinstance(body, dict):
        return
    translate_body(body, lambda kind, value: ("structured_outputs", {kind: value}))
    for fields in (body, body.get("vllm_xargs")):
        breakers = fields.get("dry_sequence_breakers") if isinstance(fields, dict) else None
        if breakers and front and front.vocabulary:
            await asyncio.to_thread(prepare_breakers, breakers, front.vocabulary)
