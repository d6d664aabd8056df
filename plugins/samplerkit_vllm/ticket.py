"""What admission hands to the workers, inside a request's `extra_args`.

Workers need no tokenizer and draw no entropy, so every rank makes the same choices.
"""

from __future__ import annotations

import logging
import secrets
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from samplerkit.chain import Chain
from samplerkit.serving import is_setting

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from samplerkit.slots import Seat

logger = logging.getLogger("vllm.samplerkit")

KEY = "samplerkit_ticket"


def issue(params: Any, chain: Chain, holes: NDArray[np.bool_] | None) -> None:
    _put(
        params,
        {
            "chain": chain.export(),
            "key": secrets.token_hex(12),
            "child": 0,
            "holes": None if holes is None else holes.tobytes(),
        },
    )


def number_child(params: Any, index: int) -> None:
    """Like the engine's seed, the chain's goes up by one for each child of n > 1."""
    _put(params, params.extra_args[KEY] | {"child": index})


def has_ticket(params: Any) -> bool:
    ticket = (params.extra_args or {}).get(KEY)
    # JSON has no bytes, so no client can make one.
    chain = ticket.get("chain") if isinstance(ticket, dict) else None
    return isinstance(chain, dict) and isinstance(chain.get("rules"), bytes)


def redeem(params: Any) -> Seat | None:
    from samplerkit.slots import Seat

    if not has_ticket(params):
        if any(map(is_setting, params.extra_args or ())):
            _report_missed_admission()
        return None
    ticket = params.extra_args[KEY]
    return Seat(
        Chain.restore(ticket["chain"], seed_offset=ticket["child"]),
        key=f"{ticket['key']}/{ticket['child']}",
        holes=None if ticket["holes"] is None else np.frombuffer(ticket["holes"], bool).copy(),
    )


@cache
def _report_missed_admission() -> None:
    logger.error("samplerkit's settings have no effect without the engine's Python front end")


def _put(params: Any, ticket: dict[str, Any]) -> None:
    # A new dict, because copies of the parameters share the old one.
    params.extra_args = {**(params.extra_args or {}), KEY: ticket}
