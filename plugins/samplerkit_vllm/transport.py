"""A table goes from a front end to a core once, however many requests use it."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from samplerkit.engine.scheduler import Receiver, Sender
from samplerkit.engine.wiring import Call
from samplerkit_vllm.engine import SHARED_TABLES, Engine
from samplerkit_vllm.payload import payload_of, with_parcels


@contextmanager
def send_to_core(engine: Engine, call: Call) -> Iterator[None]:
    _leave_out_known_tables(engine, call, None)
    yield


@contextmanager
def send_to_one_core(engine: Engine, call: Call) -> Iterator[None]:
    """Under data parallelism there are several."""
    _leave_out_known_tables(engine, call, call["engine"] or call.instance.core_engine)
    yield


def _leave_out_known_tables(engine: Engine, call: Call, core: bytes | None) -> None:
    client, request = call.instance, call["request"]
    payload = payload_of(getattr(request, "sampling_params", None))
    if payload is None or engine.fault(SHARED_TABLES):
        return
    # A core that is scaled away may come back under the same name, without its tables.
    if getattr(engine.config_of(client).parallel_config, "enable_elastic_ep", False):
        return
    sender: Sender = vars(client).setdefault("samplerkit_senders", defaultdict(Sender))[core]
    parcels = payload["parcels"]
    stripped = dict(zip(parcels, sender.strip([*parcels.values()]), strict=True))
    call["request"] = request = copy.copy(request)
    request.sampling_params = with_parcels(request.sampling_params, payload, stripped)


def receive_tables(core: Any, request: Any) -> None:
    """In the core, where an error ends only its request."""
    if (payload := payload_of(request.sampling_params)) is not None:
        receivers = vars(core).setdefault("samplerkit_receivers", defaultdict(Receiver))
        whole = [receivers[request.client_index].fill(it) for it in payload["parcels"].values()]
        if not all(whole):
            raise RuntimeError("samplerkit: a table of this request has not reached the core")
