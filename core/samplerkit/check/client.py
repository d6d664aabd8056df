"""A bounded client for an OpenAI-compatible server, which keeps the API key out of all text."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx

from samplerkit.check.reply import Reply, read_reply

KEY_VARIABLE = "SAMPLERKIT_API_KEY"
MOST_REQUESTS = 500
TIMEOUT_SECONDS = 120
PAUSES_WHEN_BUSY = (0.5, 2.0)
LONGEST_MESSAGE = 200

Fields = Mapping[str, Any]


class CheckError(Exception):
    """The check cannot go on."""


class RequestError(Exception):
    """One request got no completion."""

    def __init__(self, message: str, body: Fields) -> None:
        super().__init__(message)
        self.body = body


class Refused(RequestError):
    """The server would not take the request."""


class Failed(RequestError):
    """The server took the request and failed on it."""


class Busy(RequestError):
    """The server, or a proxy before it, had no room."""


class Client:
    def __init__(self, url: str, key: str = "") -> None:
        if not (key.isascii() and key.isprintable()):
            raise CheckError(f"{KEY_VARIABLE} holds characters that a header cannot carry")
        base = api_root(url)
        self.url = str(base.copy_with(userinfo=b""))
        self.requests = 0
        self._key = key
        self._lock = threading.Lock()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = httpx.Client(base_url=base, headers=headers, timeout=TIMEOUT_SECONDS)

    def close(self) -> None:
        self._http.close()

    def models(self) -> dict[str, str]:
        """The owner of each model, where servers put their own name. Empty if there is no list."""
        response = self._send("models", None)
        try:
            listed = response.json()["data"]
            return {str(model["id"]): str(model.get("owned_by", "")) for model in listed}
        except (ValueError, LookupError, TypeError):
            return {}

    def complete(self, body: Fields) -> Reply:
        route = "chat/completions" if "messages" in body else "completions"
        response = self._send(route, body)
        if response.is_success:
            try:
                return read_reply(response.json())
            except (ValueError, LookupError, TypeError, AttributeError):
                raise Failed(f"no completion in {self._describe(response)}", body) from None
        raise self._error(response, body)

    def has(self, path: str) -> bool:
        """A route that takes only POST answers a GET with 405."""
        return self._send(self._from_root(path), None).status_code == 405

    def post(self, path: str, body: Fields) -> Any:
        response = self._send(self._from_root(path), body)
        with suppress(ValueError):
            if response.is_success:
                return response.json()
        raise self._error(response, body)

    def _from_root(self, path: str) -> str:
        return str(self._http.base_url).removesuffix("/v1/") + path

    def _error(self, response: httpx.Response, body: Fields) -> RequestError:
        kind: type[RequestError] = Failed if response.is_server_error else Refused
        return (Busy if is_busy(response) else kind)(self._describe(response), body)

    def hide_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def _send(self, route: str, body: Fields | None) -> httpx.Response:
        response = self._send_once(route, body)
        for pause in PAUSES_WHEN_BUSY:
            if is_busy(response):
                time.sleep(pause)
                response = self._send_once(route, body)
        if response.status_code in (401, 403):
            advice = "was not accepted" if self._key else "is not set"
            raise CheckError(
                f"HTTP {response.status_code} from {self.url}: {KEY_VARIABLE} {advice}"
            )
        return response

    def _send_once(self, route: str, body: Fields | None) -> httpx.Response:
        with self._lock:
            if self.requests >= MOST_REQUESTS:
                raise CheckError(f"reached the limit of {MOST_REQUESTS} requests")
            self.requests += 1
        try:
            return self._http.request("GET" if body is None else "POST", route, json=body)
        except httpx.HTTPError as error:
            raise CheckError(self.hide_key(f"no answer from {self.url}: {error}")) from None

    def _describe(self, response: httpx.Response) -> str:
        try:
            content = response.json()
            message = str(content.get("error", content)["message"])
        except (ValueError, LookupError, TypeError, AttributeError):
            message = response.text
        # The key goes first, or the cut could leave a part of it.
        message = " ".join(self.hide_key(message).split())[:LONGEST_MESSAGE]
        return f"HTTP {response.status_code}: {message}"


def is_busy(response: httpx.Response) -> bool:
    return response.status_code in (408, 429, 502, 503, 504)


def api_root(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
        parsed.host.encode("idna")  # As the socket will, with an error that httpx lets through.
    except (httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL()
    has_address = parsed.host and 0 <= (parsed.port or 0) < 2**16
    if parsed.scheme not in ("http", "https") or not has_address or parsed.query:
        raise CheckError("the URL must look like http://host:port or http://host:port/v1")
    path = parsed.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return parsed.copy_with(path=path.removesuffix("/v1") + "/v1", fragment=None)
