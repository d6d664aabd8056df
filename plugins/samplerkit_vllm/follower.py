"""The one adapter for all verdicts. It looks at each token as the scheduler takes it, and settles
what follows once the scheduler has taken the whole step.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable
from typing import Any

from samplerkit.engine.scheduler import (
    GO_ON,
    End,
    Part,
    TakeBack,
    Verdict,
    Watch,
    WatchRules,
    Write,
    log_event,
)
from samplerkit_vllm import rewriting
from samplerkit_vllm.engine import Engine
from samplerkit_vllm.payload import Payload
from samplerkit_vllm.rewriting import StepOutputs, Tokens

# The key of an output's `trace_headers` under which events go to the front end.
EVENTS = "samplerkit-events"


class Follower:
    def __init__(
        self, engine: Engine, scheduler: Any, request: Any, payload: Payload, busy: list[Follower]
    ) -> None:
        self._engine, self._scheduler, self._busy = engine, scheduler, busy
        # A cycle would keep a finished request's prompt and images until the next collection.
        self._request: Any = weakref.proxy(request)
        self._params, self._is_from_rust = request.sampling_params, payload["is_from_rust"]
        self._prompt_length = request.num_prompt_tokens
        prompt = request.prompt_token_ids or ()
        self._watch = Watch(
            WatchRules.restore(payload["parcels"]["watch"]),
            prompt,
            min(request.max_tokens, scheduler.max_model_len - request.num_prompt_tokens),
            self._params.min_tokens,
            rereads=rewriting.rereads(scheduler, request),
        )
        self._verdict: Verdict = GO_ON
        self._taken_back: TakeBack | None = None
        # The reply's length, how much of it may be delivered, and what has not been.
        self._length = self._released = 0
        self._held = Tokens([])
        self._unsent: Any = None
        # The request itself, from the time that it is busy until it is settled.
        self._settling: Any = None
        request.samplerkit_due = self._watch.due

    def follows_this_turn(self) -> bool:
        request = self._request
        return request.sampling_params is self._params and (
            request.num_prompt_tokens == self._prompt_length
        )

    def chain_to_send(self) -> tuple[str, list[int]]:
        """The name of its parcel, and the retry's position and banned tokens."""
        if (verdict := self._taken_back) is None:
            return "chain", []
        if verdict.masks:
            return "masking", []
        if verdict.at < self._request.num_output_tokens:
            return "chain", []
        return "retrying", [self._prompt_length + verdict.at, *verdict.banned]

    def check(self, stock: Callable[[], bool]) -> bool:
        """In place of `check_stop`, which is `stock`: whether the reply ends with this token."""
        request, watch = self._request, self._watch
        tokens = request._output_token_ids
        self._length = len(tokens)
        if self._verdict is not GO_ON:
            # This token is going to be dropped, unless it has let a grammar begin.
            return request.structured_output_request is not None and stock()
        status, stop_reason = request.status, request.stop_reason
        ends = stock()
        verdict = watch.look(tokens, ends)
        while isinstance(verdict, Write) and not rewriting.can_write(request):
            watch.not_written(verdict)
            verdict = watch.look(tokens, ends)

        if isinstance(verdict, End):
            ends, self._released = True, max(verdict.at, 1)
            request.status, request.stop_reason = self._status_for(verdict), verdict.cause
        elif verdict is GO_ON:
            self._released = watch.released
        else:
            ends, self._verdict = False, verdict
            request.status, request.stop_reason = status, stop_reason
        is_idle = verdict is GO_ON and self._released >= self._length and not self._held.ids
        if self._settling is None and (watch.has_events or not is_idle):
            self._settling = self._scheduler.requests[request.request_id]
            self._busy.append(self)
        request.samplerkit_due = watch.due if self._settling is None else 0
        return ends

    def settle(self, outputs: StepOutputs) -> None:
        request, verdict = self._settling, self._verdict
        self._settling, self._verdict = None, GO_ON
        output = outputs.of(request)
        try:
            tokens = self._held + outputs.tokens_of(output)
            start = self._length - len(tokens.ids)
            if isinstance(verdict, Write | TakeBack) and output.finish_reason is None:
                tokens = self._carry_out(verdict, request, tokens, start)
            delivered, self._held = tokens.split(self._released - start)
            self._unsent = outputs.deliver(output, delivered, self._unsent)
        except Exception:
            # This leans on the scheduler's internals, and an error here would stop the engine.
            self._engine.logger.exception("samplerkit cannot rewrite a reply, and ends the request")
            if output.finish_reason is None:
                self._scheduler.finish_requests(
                    request.request_id, type(request.status).FINISHED_ERROR
                )
                output.finish_reason, output.new_token_ids = request.get_finished_reason(), []
        if self._unsent is not output:
            self._report(output, request.request_id)
        request.samplerkit_due = 0 if self._held.ids or self._watch.has_events else self._watch.due

    def _carry_out(
        self, verdict: Write | TakeBack, request: Any, tokens: Tokens, start: int
    ) -> Tokens:
        if isinstance(verdict, Write) and not rewriting.can_write(request):
            self._watch.not_written(verdict)
            self._released = self._watch.released
            return tokens
        kept, _ = tokens.split(verdict.at - start)
        if isinstance(verdict, TakeBack):
            self._taken_back = verdict
            rewriting.restart(self._scheduler, request, verdict.at, [])
            return kept
        vocab_size = self._engine.config_of(self._scheduler).model_config.get_vocab_size()
        written = tokens.certain(verdict.tokens, vocab_size)
        rewriting.restart(self._scheduler, request, verdict.at, written.ids)
        self._watch.written(verdict)
        self._released = self._watch.released
        return kept + written

    def _status_for(self, verdict: End) -> Any:
        """The Rust front end cannot be told to leave half a tool call out."""
        statuses = type(self._request.status)
        if verdict.is_error or (self._is_from_rust and verdict.part is Part.TOOL_CALL):
            return statuses.FINISHED_ERROR
        return statuses.FINISHED_LENGTH_CAPPED

    def _report(self, output: Any, name: str) -> None:
        events = self._watch.take_events()
        if self._is_from_rust:
            for event in events:
                log_event(self._engine.logger, f"request {name}", event)
        elif events:
            output.trace_headers = {**(output.trace_headers or {}), EVENTS: json.dumps(events)}
