"""In the tokenizer manager, which every request passes on its way in and out."""

import json
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus

from sglang.srt.managers.io_struct import GenerateReqInput
from sglang.srt.managers.utils import is_health_check_generate_req

from samplerkit import SettingsError
from samplerkit.engine.http import ReplyHeader, exchange, report, start_counters
from samplerkit.engine.scheduler import Ending, order_of
from samplerkit.engine.wiring import Call
from samplerkit_sglang.admission import FrontEnd, engines_params
from samplerkit_sglang.hooks import require_hooks
from samplerkit_sglang.transport import ENDING, LOST, ORDER, TICKET, courier

# A policy covers these routes too. Any other, such as speech, gets only its guard.
_OTHER_TEXT_ROUTES = ("ollama_chat", "ollama_generate", "vertex_generate")


@contextmanager
def start(call: Call) -> Iterator[None]:
    yield
    require_hooks()
    call.instance.samplerkit = FrontEnd(call.instance)
    start_counters()
    if server := sys.modules.get("sglang.srt.entrypoints.http_server"):
        # Round the router, since a tokenizer worker's app has already built its middleware.
        server.app.router.middleware_stack = ReplyHeader(server.app.router.middleware_stack)


@contextmanager
def add_order(call: Call) -> Iterator[None]:
    front, obj, current = call.instance.samplerkit, call["obj"], exchange.get()
    if not isinstance(obj, GenerateReqInput) or is_health_check_generate_req(obj):
        yield
        return
    if current is not None and current.admitted:
        custom = obj.sampling_params.get("custom_params") or {}
        plan, request = current.admitted[custom.get(TICKET, 0)]
    else:
        is_covered = current is None or current.route in _OTHER_TEXT_ROUTES
        fields, engine, request = front.read_params(obj.sampling_params, is_covered)
        report(plan := front.server.admit_now(fields, engine, request))
    if obj.return_sampling_mask and (plan.chain or plan.draws):
        raise SettingsError("return_sampling_mask cannot be used with samplerkit's samplers")
    obj.sampling_params = params = engines_params(obj.sampling_params) | plan.engine
    if plan.engine:
        params.update(top_k=params["top_k"] or -1, sampling_seed=params.pop("seed"))
    yield
    parsed = call.result.sampling_params
    parsed.max_new_tokens = plan.budget("max_tokens", parsed.max_new_tokens)
    if plan.bans:
        # The engine takes no infinite bias. A logit this low counts as masked.
        parsed.logit_bias = (parsed.logit_bias or {}) | {str(it): -1e30 for it in plan.bans}
    if order := order_of(plan, front.end_ids(parsed.stop_token_ids), request.calls):
        parsed.custom_params = (parsed.custom_params or {}) | {ORDER: order}


@asynccontextmanager
async def finish(call: Call) -> AsyncIterator[None]:
    """Despite the function's name, every finished reply passes it."""
    out, reason = call["out"], call["out"]["meta_info"]["finish_reason"]
    if reason.get("message") == LOST:
        courier.start_afresh()
    if ENDING in reason:
        ending, params = Ending(*json.loads(reason.pop(ENDING))), call["state"].obj.sampling_params
        reason["matched"] = ending.stop_reason
        if reason["type"] == "abort":
            # It may have arrived as a number, for which a stream would have no error event.
            reason["status_code"] = HTTPStatus(reason["status_code"])
        if ending.kept is not None:
            out["output_ids"] = kept = out["output_ids"][: ending.kept]
            skips = params.get("skip_special_tokens", True)
            out["text"] = call.instance.tokenizer.decode(kept, skip_special_tokens=skips)
        if ending.tail and not params.get("no_stop_trim"):
            out["text"] = ending.trimmed(out["text"])
    yield
