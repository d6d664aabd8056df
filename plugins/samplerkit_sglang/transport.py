"""A request's order goes to the scheduler in its `custom_params`, which can hold only text."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace
from sglang.srt.managers.io_struct import BatchTokenizedGenerateReqInput, TokenizedGenerateReqInput
from sglang.srt.runtime_context import get_disagg

from samplerkit.engine.scheduler import Courier
from samplerkit.engine.wiring import Call

# Two keys of `custom_params`, which admission refuses from a client, and one of a finish reason.
ORDER, TICKET, ENDING = "samplerkit_order", "samplerkit_ticket", "samplerkit_ending"
LOST = "samplerkit: a table of this request has not reached the scheduler. Send it again."
courier = Courier()


@contextmanager
def send(call: Call) -> Iterator[None]:
    """From the tokenizer manager, and on from the controller of data parallelism."""
    message, socket = call["obj"], call["socket"]
    if isinstance(message, TokenizedGenerateReqInput):
        call["obj"] = _as_sent(message, socket)
    elif isinstance(message, BatchTokenizedGenerateReqInput):
        call["obj"] = replace(message, batch=[_as_sent(it, socket) for it in message.batch])
    yield


def _as_sent(request: Any, socket: Any) -> Any:
    """A copy, since the samples of one request share their parameters."""
    params = request.sampling_params
    if (order := (params.custom_params or {}).get(ORDER)) is None:
        return request
    # Requests that wait for a separate encoder overtake each other.
    text = courier.send(order, link=None if get_disagg().language_only else socket)
    params = replace(params, custom_params=params.custom_params | {ORDER: text})
    return replace(request, sampling_params=params)
