"""The replies in one line of a JSON Lines log, in the shapes that servers and clients write."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

REASONING, TEXT, TOOL_CALL = "reasoning", "text", "tool call"

_PLAIN_FIELDS = ("text", "completion", "response", "output")
_PROMPT_FIELDS = ("system", "instructions", "messages", "input", "prompt")
# Where a message or an item keeps its text, in the order in which a model writes it.
_TEXT_FIELDS = ("thinking", "text", "content", "refusal", "arguments", "input", "output")
_CALL_FIELDS = ("tool_calls", "function_call", "function")


class BadLine(ValueError):
    """A line that holds no reply."""


@dataclass(frozen=True)
class Part:
    kind: str
    text: str


@dataclass(frozen=True)
class Reply:
    parts: list[Part]
    prompt: str
    id: str | None
    choice: int
    finish_reason: str | None


def read_line(line: bytes) -> list[Reply]:
    try:
        record = json.loads(line.decode("utf-8-sig"))
        return _replies({"text": record} if isinstance(record, str) else record)
    except UnicodeDecodeError:
        raise BadLine("not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise BadLine("nested too deeply") from None
    except BadLine:
        raise
    except ValueError as error:
        raise BadLine(f"not one JSON value ({getattr(error, 'msg', error)})") from None


def _replies(record: Any) -> list[Reply]:
    if not isinstance(record, dict):
        raise BadLine("should be a JSON string or object, one to a line")
    body = _unwrap(_unwrap(record, "response"), "body")
    request = _unwrap(_unwrap(record, "request"), "body")
    prompt = [request.get(name) or body.get(name) for name in _PROMPT_FIELDS]
    name = _string(record.get("custom_id")) or _string(body.get("id"))

    def reply(written: Any, finish_reason: Any, choice: int = 0) -> Reply:
        asked = "\n".join(part.text for part in _parts(prompt))
        return Reply([*_parts(written)], asked, name, choice, _string(finish_reason))

    if choices := body.get("choices"):
        if not isinstance(choices, list):
            raise BadLine("choices should be a list")
        return [reply(_written(c), c.get("finish_reason"), n) for n, c in enumerate(choices)]
    if isinstance(body.get("output"), list) and (body["output"] or not body.get("error")):
        reason = _unwrap(body, "incomplete_details").get("reason") or body.get("status")
        return [reply(body["output"], reason)]
    for field in _PLAIN_FIELDS:
        if isinstance(text := body.get(field), str):
            return [reply([_reasoning(body), text], body.get("finish_reason"))]
    if record.get("error") or body.get("error"):
        raise BadLine("the request failed, so there is no reply")
    raise BadLine(f"no reply; expected one of the fields choices, {', '.join(_PLAIN_FIELDS)}")


def _written(choice: Any) -> Any:
    if isinstance(choice, dict):
        if "delta" in choice:
            raise BadLine("a chunk of a stream; log whole replies")
        if isinstance(choice.get("message"), dict):
            return choice["message"]
        if isinstance(choice.get("text"), str):
            return choice["text"]
    raise BadLine("a choice has neither message nor text")


def _parts(value: Any, kind: str = TEXT) -> Iterator[Part]:
    if isinstance(value, str) and value:
        yield Part(kind, value)
    elif isinstance(value, list):
        for item in value:
            yield from _parts(item, kind)
    elif isinstance(value, dict):
        item_type = _string(value.get("type")) or ""
        if item_type in ("reasoning", "thinking"):
            kind = REASONING
        elif item_type.endswith("_call"):
            kind = TOOL_CALL
        if reasoning := _reasoning(value):
            yield from _parts(reasoning)
        for field in _TEXT_FIELDS:
            content = value.get(field)
            # Some clients log a call's arguments parsed.
            if field == "arguments" and isinstance(content, dict):
                content = json.dumps(content, ensure_ascii=False)
            yield from _parts(content, kind)
        if kind == REASONING and not value.get("content"):
            yield from _parts(value.get("summary"), kind)
        for field in _CALL_FIELDS:
            yield from _parts(value.get(field), TOOL_CALL)


def _reasoning(message: dict[str, Any]) -> dict[str, str] | None:
    """vLLM may send the same text under both names."""
    text = _string(message.get("reasoning")) or _string(message.get("reasoning_content"))
    return {"type": "reasoning", "text": text} if text else None


def _unwrap(record: dict[str, Any], field: str) -> dict[str, Any]:
    inner = record.get(field)
    return inner if isinstance(inner, dict) else record


def _string(value: Any) -> str | None:
    return value if isinstance(value, str) else None
