"""In the engine's output processor: how a watched reply reaches its client, log and metrics."""

from __future__ import annotations

import json
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from samplerkit.engine.scheduler import LOOPED, Event, Outcome, StopGate, WatchRules
from samplerkit.engine.wiring import Call
from samplerkit_vllm.engine import Engine
from samplerkit_vllm.follower import EVENTS
from samplerkit_vllm.payload import Payload, payload_of

# In place of a stop reason that a route would take for a stop sequence. No client sees it.
_HIDDEN = "samplerkit: cut"
# The requests whose every output has to be seen. The others matter only once they bring an event.
_attended: set[str] = set()


class _Reply:
    """It lives on the engine's state of the request, and so must not keep that."""

    def __init__(self, engine: Engine, state: Any, payload: Payload, tokenizer: Any) -> None:
        self._engine, self._payload, self._tokenizer = engine, payload, tokenizer
        self._id, self._detokenizer = state.request_id, state.detokenizer
        rules, prompt = (
            WatchRules.restore(payload["parcels"]["watch"]),
            state.prompt_token_ids or (),
        )
        self._outcome = Outcome(self._id, rules, prompt, state.max_tokens_param, self._decode)
        self._gate: StopGate | None = None
        if (
            rules.defers_stops
            and rules.parts is not None
            and getattr(self._detokenizer, "stop", ())
        ):
            self._gate, self._min_tokens = (
                StopGate(rules.parts, prompt),
                self._detokenizer.min_tokens,
            )
            self._attend(state)
        self._finish_reason = "abort"
        # All of the reply's tokens, where its client gets fewer.
        self._uncut: Sequence[int] = ()

    def before(self, state: Any, output: Any) -> None:
        """The engine has not read this output yet."""
        if self._gate is not None:
            skipped = self._gate.skipped_after(output.new_token_ids)
            self._detokenizer.min_tokens = max(self._min_tokens, skipped)
        if events := (output.trace_headers or {}).get(EVENTS):
            self._outcome.add(Event(*event) for event in json.loads(events))
            self._attend(state)
            if self._outcome.cut is not None and output.finish_reason is not None:
                self._cut_short(state, output)

    def after(self, output: Any) -> None:
        """The engine has ended the request: as the output says, or else at a stop string."""
        self._finish_reason = "stop" if output.finish_reason is None else str(output.finish_reason)

    def _attend(self, state: Any) -> None:
        if self._id not in _attended:
            _attended.add(self._id)
            # The engine drops the state however the request ends, by an abort too.
            weakref.finalize(state, self._finish)

    def _cut_short(self, state: Any, output: Any) -> None:
        self._uncut = [*self._detokenizer.output_token_ids, *output.new_token_ids]
        start = self._outcome.unfinished_call(self._uncut, self._payload["calls"])
        is_streamed = state.output_kind.name != "FINAL_ONLY"
        if str(output.finish_reason) == "error" or (start is not None and is_streamed):
            where = "" if start is None else " within a tool call"
            if state.queue is not None:
                message = f"The reply was cut short{where}: {output.stop_reason}"
                state.queue.put(self._engine.generation_error(message))
        elif start is not None:
            self._leave_out(output, start)
        if _keeps_length_over_tool_calls(self._engine) and self._payload["hides_cause"]:
            output.stop_reason = _HIDDEN

    def _leave_out(self, output: Any, start: int) -> None:
        """Have the reply end before the token at `start`."""
        detokenizer, kept = self._detokenizer, self._uncut[:start]
        surplus = detokenizer.num_output_tokens() - start
        output.new_token_ids = output.new_token_ids[: max(-surplus, 0)]
        if surplus > 0:
            del detokenizer.token_ids[-surplus:]
            skips = getattr(detokenizer, "skip_special_tokens", True)
            detokenizer.output_text = self._tokenizer.decode(kept, skip_special_tokens=skips)

    def _decode(self, tokens: Sequence[int]) -> str:
        return "" if self._tokenizer is None else str(self._tokenizer.decode([*tokens]))

    def _finish(self) -> None:
        _attended.discard(self._id)
        tokens = self._uncut or self._detokenizer.output_token_ids
        self._outcome.finish(tokens, self._finish_reason, self._engine.logger)


@contextmanager
def expect(engine: Engine, call: Call) -> Iterator[None]:
    yield
    processor, request = call.instance, call["request"]
    payload, state = (
        payload_of(request.sampling_params),
        processor.request_states.get(request.request_id),
    )
    if payload and "watch" in payload["parcels"] and state and not hasattr(state, "samplerkit"):
        state.samplerkit = _Reply(engine, state, payload, processor.tokenizer)


@contextmanager
def deliver(_: Engine, call: Call) -> Iterator[None]:
    states, seen = call.instance.request_states, []
    for output in call["engine_core_outputs"]:
        if output.trace_headers is not None or output.request_id in _attended:
            state = states.get(output.request_id)
            if (reply := getattr(state, "samplerkit", None)) is not None:
                reply.before(state, output)
                seen.append((reply, state, output))
    yield
    for reply, _state, output in seen:
        if output.request_id not in states:
            reply.after(output)


@cache
def _keeps_length_over_tool_calls(engine: Engine) -> bool:
    """Before it had `resolve_finish_reason`, the engine said "tool_calls" for any reply with one.

    Returns whether this is such a release, and so has been mended.
    """
    serving = sys.modules.get(f"{engine.package}.entrypoints.openai.chat_completion.serving")
    if serving is None or hasattr(serving, "resolve_finish_reason"):
        return False
    reasons: dict[Any, dict[str, Any]] = {
        LOOPED: {"finish_reason": "length"},
        _HIDDEN: {"finish_reason": "length", "stop_reason": None},
    }

    def keeping(choice: Any) -> Any:
        return lambda **fields: choice(**fields | reasons.get(fields.get("stop_reason"), {}))

    for name in ("ChatCompletionResponseChoice", "ChatCompletionResponseStreamChoice"):
        setattr(serving, name, keeping(getattr(serving, name)))
    return True
