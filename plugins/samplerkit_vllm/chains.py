"""A chain travels to the workers, and a guard to the scheduler, in `extra_args` as plain data.

So workers need no tokenizer and draw no entropy, and every rank makes the same choices.
"""

import logging
from collections.abc import Mapping
from functools import cache
from typing import Any
from weakref import WeakSet

from samplerkit import Chain, SettingsError
from samplerkit.engine import is_setting

KEY, GUARD_KEY = "samplerkit_chain", "samplerkit_guard"
# Says that a request has been admitted: any settings left are for the engine's own samplers.
ADMITTED = "samplerkit_admitted"
# The stop reason that the engine's own detector gives.
LOOPED = "repetition_detected"
# The chains in this worker that can fail: those with another package's step.
fallible: WeakSet[Chain] = WeakSet()


def refuse_reserved(fields: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not isinstance(fields, Mapping | None):
        raise SettingsError("the xargs of a request should be a mapping of names to values")
    for name in fields or ():
        if str(name).startswith("samplerkit_"):
            raise SettingsError(f"{name[:64]} is reserved")
    return fields or {}


def put(params: Any, chain: Chain) -> None:
    _put(params, chain.export() | {"child": 0})


def put_guard(params: Any, table: Any, as_length: bool) -> None:
    _put(params, {"table": table, "as_length": as_length}, GUARD_KEY)


def guard_of(params: Any) -> dict[str, Any] | None:
    data = (getattr(params, "extra_args", None) or {}).get(GUARD_KEY)
    return data if isinstance(data, dict) and isinstance(data["table"]["text"], bytes) else None


def number_child(params: Any, index: int) -> None:
    _put(params, params.extra_args[KEY] | {"child": index})


def has_chain(params: Any) -> bool:
    data = (params.extra_args or {}).get(KEY)
    # JSON has no bytes, so no client can forge one.
    return isinstance(data, dict) and isinstance(data.get("embedded"), bytes)


def id_of(params: Any) -> str:
    if params is None or not has_chain(params):
        return ""
    return "{id}/{child}".format(**params.extra_args[KEY])


def is_admitted(params: Any) -> bool:
    return isinstance((params.extra_args or {}).get(ADMITTED), bytes)


def unadmitted(params: Any) -> dict[str, Any]:
    """Admission takes our settings out of the parameters. Any that are left have missed it."""
    extra = {} if is_admitted(params) else params.extra_args or {}
    return {name: extra[name] for name in filter(is_setting, extra)}


def chain_of(params: Any) -> Chain | None:
    if not has_chain(params):
        if unadmitted(params):
            _report_missed_admission()
        return None
    chain = Chain.restore(params.extra_args[KEY], params.extra_args[KEY]["child"])
    if chain.error or not all(step.is_builtin for step in chain.steps):
        fallible.add(chain)
    return chain


@cache
def _report_missed_admission() -> None:
    message = "samplerkit's settings have no effect without the engine's Python front end"
    logging.getLogger("vllm.samplerkit").error(message)


def _put(params: Any, data: dict[str, Any], key: str = KEY) -> None:
    # A new dict, because copies of the parameters share the old one.
    params.extra_args = {**(params.extra_args or {}), key: data}
