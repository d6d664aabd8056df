"""In each rank's scheduler: a request with an order gets a pilot, which sees each of its tokens."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from typing import Any

from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_ABORT, FINISH_LENGTH
from sglang.srt.runtime_context import get_parallel, max_speculative_num_draft_tokens

from samplerkit.engine.scheduler import Ending
from samplerkit.engine.wiring import Call
from samplerkit.engine.worker import Limits, Pilot, warm_up
from samplerkit_sglang.hooks import logger, require_hooks
from samplerkit_sglang.transport import ENDING, LOST, ORDER, courier


@contextmanager
def start(call: Call) -> Iterator[None]:
    yield
    require_hooks()
    if call.instance.is_generation:
        warm_up(call.instance.model_config.vocab_size, call.instance.device)


@contextmanager
def receive(call: Call) -> Iterator[None]:
    yield
    req, params = call.result, call.result.sampling_params
    if (text := (params.custom_params or {}).get(ORDER)) is None:
        return
    if (order := courier.receive(text)) is None:
        req.request_finish(FINISH_ABORT(LOST, HTTPStatus.SERVICE_UNAVAILABLE))
        return
    req.__class__, req.order, req.order_seed = _followed(req.__class__), order, params.sampling_seed
    params.custom_params = params.custom_params | {ORDER: None}
    if order.draws:
        params.sampling_seed = None  # With a seed, the engine would sort each row of the batch.


@cache
def _followed(stock: type) -> type:
    """Another plugin may have a class of its own."""
    return type(stock.__name__, (Followed, stock), {})


class Followed(Req):  # type: ignore[misc]
    """Only such a request changes its class. A hook would be felt at every request's tokens."""

    pilot: Pilot | None = None
    finished_reason: Any

    def current_pilot(self) -> Pilot:
        """Only at its first step are its prompt and limits final. A retraction may restart it."""
        if self.pilot is None or self.pilot.tokens is not self.output_ids:
            params, ranks, ids = self.sampling_params, get_parallel(), self.origin_input_ids
            prompt = ids if self.input_embeds is None else [-1] * len(ids)
            # The rest of one step's tokens, a step in flight, and one in which the stage comes on.
            lag = 3 * (max_speculative_num_draft_tokens() or 1)
            limits = Limits(params.max_new_tokens, params.min_new_tokens, lag, self.stream)
            log = None if ranks.attn_tp_rank or ranks.attn_cp_rank or ranks.pp_rank else logger
            request = self.order, self.rid, self.order_seed, prompt, self.output_ids, limits
            self.pilot = Pilot(*request, self.tokenizer, log)
        return self.pilot

    def update_finish_state(self, new_accepted_len: int = 1) -> None:
        pilot = self.pilot if self.finished_reason is None else None
        super().update_finish_state(new_accepted_len)
        if pilot is None or (self.finished_reason is None and len(self.output_ids) < pilot.due):
            return
        reason = self.finished_reason.to_json() if self.finished() else {}
        if cut := pilot.follow(len(self.output_ids_through_stop), reason.get("type")):
            self.finished_len = max(cut.at, len(self.output_ids) - new_accepted_len + 1)
            failure = FINISH_ABORT(cut.error, HTTPStatus.INTERNAL_SERVER_ERROR)
            self._finish_as(failure if cut.error else FINISH_LENGTH(self.finished_len), cut.ending)
        elif isinstance(reason.get("matched"), str) and pilot.defers_stops:
            start = len(self.output_ids) - self._stop_match_tail_len(new_accepted_len)
            tail = self.tokenizer.decode(self.output_ids_through_stop[start:])
            self._finish_as(self.finished_reason, Ending(reason["matched"], tail=len(tail)))

    def _finish_as(self, reason: Any, ending: Ending) -> None:
        """The detokenizer would cut the text at the first `matched`, in a thought too."""
        reason.to_json = (reason.to_json() | {"matched": None, ENDING: json.dumps(ending)}).copy
        self.finished_reason = reason

    def _stop_match_tail_len(self, new_accepted_len: int) -> int:
        stock: int = super()._stop_match_tail_len(new_accepted_len)
        return stock if self.pilot is None else min(stock, self.pilot.searchable())

    def tail_str(self, new_accepted_len: int = 1) -> Any:
        return super().tail_str(new_accepted_len) if self._stop_match_tail_len(1) else ""
