"""A client sends the same settings again and again, so a server keeps its latest plans."""

import io
import pickle
import threading
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from cachetools import LRUCache

from samplerkit.config.policy import Policy
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request

# A plan keeps its tables alive. So it counts with its request's bytes, and with 64 kB more.
_MOST_BYTES, _BYTES_A_PLAN = 2 << 20, 64 << 10
# They differ from one request to the next, and admission does not read them.
_TEXTS = frozenset(["prompt", "messages", "input"])


class _Known(NamedTuple):
    policy: Policy
    plan: Plan
    size: int


def key_of(
    fields: Mapping[str, Any], request: Request, end_ids: Collection[int] = ()
) -> bytes | None:
    """None where a program has put objects of its own among the fields."""
    read = [item for item in fields.items() if item[0] not in _TEXTS]
    pickler = pickle.Pickler(key := io.BytesIO())
    # Noting which objects it has seen would take most of the time for a long list of strings.
    pickler.fast = True
    try:
        pickler.dump((read, vars(request), end_ids))
    except (pickle.PickleError, AttributeError, RecursionError, TypeError, ValueError):
        return None
    return key.getvalue()


class KnownPlans:
    def __init__(self) -> None:
        self._plans = LRUCache[bytes | None, _Known](_MOST_BYTES, lambda known: known.size)
        self._lock = threading.Lock()

    def find(self, key: bytes | None, policy: Policy, engine: Capabilities) -> Plan | None:
        with self._lock:
            known = self._plans.get(key)
        if known is None or known.policy is not policy or known.plan.capabilities != engine:
            return None
        known.plan.warn()
        return known.plan

    def keep(self, key: bytes | None, policy: Policy, plan: Plan) -> None:
        if key is not None and (size := len(key) + _BYTES_A_PLAN) <= _MOST_BYTES:
            with self._lock:
                self._plans[key] = _Known(policy, plan, size)
