"""What a request carries in its `extra_args`, which the engine takes along to every process.

From an HTTP handler to the input processor that is a ticket for its plan. From there on it is
plain data, so the core and the workers need no tokenizer, and every rank makes the same choices.
"""

import copy
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any, TypedDict
from weakref import WeakSet

from samplerkit import Chain, SettingsError
from samplerkit.engine import is_setting
from samplerkit.engine.scheduler import Calls, Parcel, Receiver

TICKET, PAYLOAD = "samplerkit_ticket", "samplerkit_payload"
# The chains in this worker that can fail: those with another package's step.
fallible: WeakSet[Chain] = WeakSet()


class Payload(TypedDict):
    # JSON has no bytes, so no client can forge this.
    admitted: bytes
    # Those that it has of: "watch", the rules of its watchers; "chain", for the workers; and in
    # that one's place, "retrying" after a rewind and "masking" once the retries have run out.
    parcels: dict[str, Parcel]
    calls: Calls
    # Whether its route would take any text in `stop_reason` for a stop sequence.
    hides_cause: bool
    is_from_rust: bool


# Of a request that has been admitted, and needs nothing more of us.
ADMITTED = Payload(admitted=b"", parcels={}, calls="none", hides_cause=False, is_from_rust=False)


def payload_of(params: Any) -> Payload | None:
    data: Any = (getattr(params, "extra_args", None) or {}).get(PAYLOAD)
    return data if isinstance(data, dict) and isinstance(data.get("admitted"), bytes) else None  # type: ignore[return-value]


def put(params: Any, payload: Payload) -> None:
    # A new dict, because copies of the parameters share the old one.
    params.extra_args = {**(params.extra_args or {}), PAYLOAD: payload}


def with_parcels(params: Any, payload: Payload, parcels: dict[str, Parcel]) -> Any:
    """A copy of the parameters."""
    params = copy.copy(params)
    put(params, {**payload, "parcels": parcels})
    return params


def refuse_reserved(fields: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not isinstance(fields, Mapping | None):
        raise SettingsError("the xargs of a request should be a mapping of names to values")
    for name in fields or ():
        if str(name).startswith("samplerkit_"):
            raise SettingsError(f"{name[:64]} is reserved")
    return fields or {}


def has_chain(params: Any) -> bool:
    payload = payload_of(params)
    return payload is not None and "chain" in payload["parcels"]


def unadmitted(params: Any) -> dict[str, Any]:
    """Admission takes our settings out of the parameters. Any that are left have missed it."""
    extra = {} if payload_of(params) else params.extra_args or {}
    return {name: extra[name] for name in filter(is_setting, extra)}


def chain_of(params: Any, tables: Receiver | None = None) -> Chain | None:
    """In a worker. `tables` has those that the core has sent to it before."""
    payload = payload_of(params)
    if payload is None or (parcel := payload["parcels"].get("chain")) is None:
        if unadmitted(params):
            _report_missed_admission()
        return None
    if tables is not None:
        tables.fill(parcel)
    chain = Chain.restore(parcel)
    if chain.error or not all(step.is_builtin for step in chain.recipe.steps):
        fallible.add(chain)
    return chain


@cache
def _report_missed_admission() -> None:
    message = "samplerkit's settings have no effect without the engine's Python front end"
    logging.getLogger("vllm.samplerkit").error(message)
