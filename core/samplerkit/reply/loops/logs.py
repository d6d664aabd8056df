"""The replies in a JSON Lines log, in the shapes of OpenAI, Anthropic and Ollama."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from samplerkit.reply.parts import Part

_PLAIN_FIELDS = ("text", "completion", "response", "output")
_PROMPT_FIELDS = ("system", "instructions", "messages", "input", "prompt")
# vLLM may send the same text under the first two.
_THOUGHT_FIELDS = ("reasoning", "reasoning_content", "thinking")
# Where a message or an item keeps its text, in the order in which a model writes it.
_TEXT_FIELDS = ("text", "content", "refusal", "arguments", "input", "output")
_CALL_FIELDS = ("tool_calls", "function_call", "function")
_REASON_FIELDS = ("finish_reason", "done_reason", "stop_reason")
_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_", "ping")
_CHUNK = "a chunk of a stream; log whole replies"


class BadLine(ValueError):
    """A line that holds no reply."""


@dataclass(frozen=True)
class Section:
    part: Part
    text: str


@dataclass(frozen=True)
class Reply:
    sections: list[Section]
    prompt: str
    id: str | None
    choice: int
    finish_reason: str | None
    # Ollama's, which is False for each line of a stream but its last.
    done: Any = None


def read_log(lines: Iterable[bytes]) -> Iterator[tuple[int, Reply | BadLine]]:
    """Each with the number of its line; for one of Ollama's streams, of its first."""
    first_line = 0
    chunks: list[Reply] = []
    for number, line in enumerate(lines, 1):
        try:
            replies = read_line(line) if line.strip() else []
        except BadLine as error:
            yield number, error
            continue
        for reply in replies:
            if reply.done is None:
                yield number, reply
                continue
            first_line = first_line if chunks else number
            chunks.append(reply)
            if reply.done:
                yield first_line, _joined(chunks)
                chunks = []
    # A stream that loops is often stopped by its reader.
    if chunks:
        yield first_line, _joined(chunks)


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


def _joined(chunks: list[Reply]) -> Reply:
    runs = groupby((it for chunk in chunks for it in chunk.sections), lambda it: it.part)
    sections = [Section(part, "".join(it.text for it in run)) for part, run in runs]
    return replace(chunks[0], sections=sections, finish_reason=chunks[-1].finish_reason)


def _replies(record: Any) -> list[Reply]:
    if not isinstance(record, dict):
        raise BadLine("should be a JSON string or object, one to a line")
    body = _unwrap(record, "response", "result", "body")
    request = _unwrap(record, "request", "body", "params")
    message = _unwrap(body, "message")
    prompt = _sections([request.get(name) or body.get(name) for name in _PROMPT_FIELDS])
    asked = "\n".join(section.text for section in prompt)
    name = _string(record, "custom_id") or _string(body, "id") or _string(message, "id")
    ending = _string(body, *_REASON_FIELDS) or _string(message, *_REASON_FIELDS)

    def reply(written: Any, finish_reason: str | None, choice: int = 0) -> Reply:
        return Reply([*_sections(written)], asked, name, choice, finish_reason, body.get("done"))

    if (_string(body, "type") or "").startswith(_ANTHROPIC_EVENTS):
        raise BadLine(_CHUNK)
    if choices := body.get("choices"):
        if not isinstance(choices, list):
            raise BadLine("choices should be a list")
        return [reply(_written(c), _string(c, "finish_reason"), n) for n, c in enumerate(choices)]
    if isinstance(body.get("output"), list) and (body["output"] or not body.get("error")):
        reason = _string(_unwrap(body, "incomplete_details"), "reason") or _string(body, "status")
        return [reply(body["output"], reason)]
    if message.get("role") == "assistant":
        return [reply(_without_results(message), ending)]
    for field in _PLAIN_FIELDS:
        if isinstance(text := body.get(field), str):
            return [reply([_thought(body), text], ending)]
    if record.get("error") or body.get("error"):
        raise BadLine("the request failed, so there is no reply")
    fields = ", ".join(("choices", *_PLAIN_FIELDS))
    raise BadLine(f"no reply; expected an assistant's message, or one of the fields {fields}")


def _written(choice: Any) -> Any:
    if isinstance(choice, dict):
        if "delta" in choice:
            raise BadLine(_CHUNK)
        if isinstance(choice.get("message"), dict):
            return choice["message"]
        if isinstance(choice.get("text"), str):
            return choice["text"]
    raise BadLine("a choice has neither message nor text")


def _without_results(message: dict[str, Any]) -> dict[str, Any]:
    """Anthropic puts the results of its own tools among what the model has written."""
    if not isinstance(blocks := message.get("content"), list):
        return message
    return message | {"content": [it for it in blocks if not _type(it).endswith("tool_result")]}


def _sections(value: Any, part: Part = Part.ANSWER) -> Iterator[Section]:
    if isinstance(value, str) and value:
        yield Section(part, value)
    elif isinstance(value, list):
        for item in value:
            yield from _sections(item, part)
    elif isinstance(value, dict):
        if _type(value) == "reasoning":
            part = Part.THOUGHT
        elif _type(value).endswith(("_call", "tool_use")):
            part = Part.TOOL_CALL
        if thought := _thought(value):
            yield from _sections(thought)
        for field in _TEXT_FIELDS:
            content = value.get(field)
            # Ollama, Anthropic and some clients log a call's arguments parsed.
            if field in ("arguments", "input") and isinstance(content, dict):
                content = json.dumps(content, ensure_ascii=False)
            yield from _sections(content, part)
        if part is Part.THOUGHT and not value.get("content"):
            yield from _sections(value.get("summary"), part)
        for field in _CALL_FIELDS:
            yield from _sections(value.get(field), Part.TOOL_CALL)


def _thought(message: dict[str, Any]) -> dict[str, str] | None:
    text = _string(message, *_THOUGHT_FIELDS)
    return {"type": "reasoning", "text": text} if text else None


def _unwrap(record: dict[str, Any], *fields: str) -> dict[str, Any]:
    """Goes into each of these in turn, where it is an object."""
    for field in fields:
        if isinstance(inner := record.get(field), dict):
            record = inner
    return record


def _string(record: dict[str, Any], *fields: str) -> str | None:
    """The first of these that is a string, and not an empty one."""
    values = (record.get(field) for field in fields)
    return next((value for value in values if value and isinstance(value, str)), None)


def _type(item: Any) -> str:
    return (isinstance(item, dict) and _string(item, "type")) or ""
