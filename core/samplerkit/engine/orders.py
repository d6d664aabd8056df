"""What a front end tells a scheduler to do for one request, and its way there as text."""

import json
import secrets
from base64 import b64decode, b64encode
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from cachetools import LRUCache

from samplerkit.engine.outcomes import Calls
from samplerkit.engine.plan import Plan
from samplerkit.text.parcels import Parcel, Receiver, Sender

# A server has one origin for each process of its front end, and another after each loss.
_MOST_ORIGINS = 256


class Order(NamedTuple):
    # Those that it has of "watch" and "chain".
    parcels: dict[str, Parcel]
    calls: Calls
    draws: bool
    # Names the courier that it came from.
    origin: str | None = None


class Ending(NamedTuple):
    """What a scheduler leaves to its front end, which has a finished reply's text."""

    # The cause of a cut, or a stop string that has waited for the answer.
    stop_reason: str | None = None
    # How many tokens the client is to get, where the rest are half a tool call.
    kept: int | None = None
    # In how many of the text's last characters the stop string counts.
    tail: int = 0

    def trimmed(self, text: str) -> str:
        at = text.find(self.stop_reason, -self.tail) if self.stop_reason and self.tail else -1
        return text if at < 0 else text[:at]


def order_of(plan: Plan, end_ids: Iterable[int], calls: Calls) -> Order | None:
    """None if the scheduler has nothing to do for this request."""
    ends, parcels = frozenset(end_ids), {}
    if watch := plan.watch_parcel(ends):
        parcels["watch"] = watch
    if plan.chain is not None:
        parcels["chain"] = plan.start(end_ids=ends).export()
    return Order(parcels, calls, plan.draws) if parcels or plan.draws else None


class Courier:
    """Each process has one. A table takes each link once, however many orders hold it."""

    def __init__(self) -> None:
        self._senders: LRUCache[str, dict[Hashable, Sender]] = LRUCache(_MOST_ORIGINS)
        self._receivers: LRUCache[str, Receiver] = LRUCache(_MOST_ORIGINS)
        self.start_afresh()

    def start_afresh(self) -> None:
        """In the front end, once an order has arrived without a table: all are sent again."""
        self._origin = secrets.token_hex(8)

    def send(self, order: Order | str, link: Hashable | None) -> str:
        """`link` stands for one that keeps its messages in order. With None, all tables go.

        A process between the front end and the schedulers passes on the text that it has got.
        """
        if isinstance(order, str):
            received = self.receive(order)
            # The scheduler lacks a lost table too, and has a way to tell the front end.
            return order if received is None else self.send(received, link)
        origin, parcels = order.origin or self._origin, [*order.parcels.values()]
        if link is not None:
            parcels = self._senders.setdefault(origin, {}).setdefault(link, Sender()).strip(parcels)
        named = dict(zip(order.parcels, parcels, strict=True))
        return json.dumps(order._replace(parcels=named, origin=origin), default=_from_bytes)

    def receive(self, text: str) -> Order | None:
        """None if one of its tables went with an order that was dropped on the way."""
        order = Order(*json.loads(text, object_hook=_to_bytes))
        receiver = self._receivers.setdefault(str(order.origin), Receiver())
        are_whole = [receiver.fill(parcel) for parcel in order.parcels.values()]
        return order if all(are_whole) else None


def _from_bytes(data: bytes) -> dict[str, str]:
    return {"base64": b64encode(data).decode()}


def _to_bytes(fields: dict[str, Any]) -> Any:
    return b64decode(fields["base64"]) if fields.keys() == {"base64"} else fields
