"""The types of settings, and the forms in which clients write them."""

import json
import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import PydanticCustomError

from samplerkit.errors import unknown_name
from samplerkit.steps import STEP_NAMES

MAX_BREAKERS = 64
MAX_BREAKER_LENGTH = 256
MAX_BREAKER_IDS = 65_536
MAX_ORDER_LENGTH = 64
# JSON spends at most 12 characters on one of a breaker's.
_MAX_TEXT_LENGTH = MAX_BREAKERS * (12 * MAX_BREAKER_LENGTH + 16)
_INT32_MAX = 2**31 - 1

# The kinds of error that are forgiven in a field whose step is off.
OUT_OF_RANGE = {
    *("greater_than", "greater_than_equal", "less_than", "less_than_equal", "int_from_float"),
    *("string_too_long", "too_many", "unreadable"),
}

STEP_ALIASES = {
    "repetition_penalty": ["penalties"],
    "presence_penalty": ["penalties"],
    "frequency_penalty": ["penalties"],
    "temp": ["temperature"],
    "dynamic_temperature": ["temperature"],
    "quadratic": ["smoothing"],
    "quadratic_sampling": ["smoothing"],
    "top_nsigma": ["top_n_sigma"],
    "typ_p": ["typical"],
    "typical_p": ["typical"],
    "tfs_z": ["tfs"],
    "epsilon_cutoff": ["epsilon"],
    "eta_cutoff": ["eta"],
    "top_p_top_k": ["top_k", "top_p"],
    # Other programs' steps, which have no counterpart here.
    "encoder_repetition_penalty": [],
    "infill": [],
    "skew": [],
}


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _saturated(value: float) -> float:
    """Kernels work in float32, where a setting must become neither zero nor infinite."""
    return math.copysign(min(max(abs(value), 1e-30), 1e30), value) if value else 0.0


def _zero_if_negative(value: float) -> float:
    return value if value > 0 else type(value)()


def _in_ten_thousandths(value: float) -> float:
    if 0 < value < 0.01:
        raise ValueError(
            f"is in units of 1e-4: for a probability of {value:g}, use {value * 1e4:g}"
        )
    return value


def _mirostat_mode(value: Any) -> Any:
    return 0 if value is False else _not_a_switch(value)


def _version_2(value: int) -> int:
    if value not in (0, 2):
        raise ValueError("should be 0 or 2")
    return value


def _items(value: Any, limit: int) -> Any:
    """A list, a JSON array inside a string, or that string without its brackets."""
    if isinstance(value, str):
        if len(value) > _MAX_TEXT_LENGTH:
            raise ValueError(f"should have at most {_MAX_TEXT_LENGTH} characters")
        text = value.strip()
        try:
            value = json.loads(text if text.startswith("[") else f"[{text}]", strict=False)
        except (ValueError, RecursionError):
            message = 'should be a list, or one in JSON such as ["a", "b"]'
            raise PydanticCustomError("unreadable", message) from None
    if not isinstance(value, list | tuple | set | frozenset):
        raise ValueError("should be a list")
    if len(value) > limit:
        message = "should have at most {limit} items, not {count}"
        raise PydanticCustomError("too_many", message, {"limit": limit, "count": len(value)})
    return value


def order_names(value: Any) -> list[str]:
    """The names in an order, which is a list or has one name a line."""
    if isinstance(value, str) and not value.lstrip().startswith("["):
        value = re.split(r"[\n,;]", value, maxsplit=MAX_ORDER_LENGTH)
    value = _items(value, MAX_ORDER_LENGTH)
    if not all(isinstance(name, str) for name in value):
        raise ValueError("should be a list of step names")
    return [name.strip().lower().replace("-", "_") for name in value if name.strip()]


def _order(value: Any) -> tuple[str, ...]:
    steps = [step for name in order_names(value) for step in STEP_ALIASES.get(name, [name])]
    for step in steps:
        if step not in STEP_NAMES:
            raise ValueError(f"has an {unknown_name(step, STEP_NAMES, 'step')}")
    return tuple(dict.fromkeys(steps))


def _number(**bounds: Any) -> Any:
    return Field(allow_inf_nan=False, **bounds)


_Numeric = BeforeValidator(_not_a_switch)
_Float32 = AfterValidator(_saturated)
_OffIfNegative = AfterValidator(_zero_if_negative)

Number = Annotated[float, _number(), _Numeric, _Float32]
NonNegative = Annotated[float, _number(ge=0), _Numeric, _Float32]
Positive = Annotated[float, _number(gt=0), _Numeric, _Float32]
Share = Annotated[float, _number(ge=0, le=1), _Numeric, _Float32]
Base = Annotated[float, _number(ge=1), _Numeric, _Float32]
Curve = Annotated[float, _number(ge=1, le=3), _Numeric]
Sigmas = Annotated[Number, _OffIfNegative]
Target = Annotated[float, _number(le=1), _Numeric, _Float32, _OffIfNegative]
Cutoff = Annotated[float, _number(ge=0, le=1e4), _Numeric, AfterValidator(_in_ten_thousandths)]
Count = Annotated[int, Field(ge=-1, le=_INT32_MAX), _Numeric, _OffIfNegative]
AtLeastOne = Annotated[int, Field(ge=0, le=_INT32_MAX), _Numeric, AfterValidator(lambda n: n or 1)]
MatchLength = Annotated[int, Field(ge=1, le=256), _Numeric]
NgramSize = Annotated[int, Field(ge=0, le=512), _Numeric]
MirostatMode = Annotated[int, BeforeValidator(_mirostat_mode), AfterValidator(_version_2)]
Seed = Annotated[
    Annotated[int, Field(ge=-(2**63), lt=2**64), _Numeric] | None,
    AfterValidator(lambda seed: None if seed == -1 else seed),
]
Breakers = Annotated[
    tuple[Annotated[str, Field(max_length=MAX_BREAKER_LENGTH)], ...],
    BeforeValidator(lambda value: _items(value, MAX_BREAKERS)),
    AfterValidator(lambda breakers: tuple(dict.fromkeys(filter(None, breakers)))),
]
BreakerIds = Annotated[
    tuple[Annotated[int, Field(ge=-(2**63), lt=2**63)], ...],
    BeforeValidator(lambda value: _items(value, MAX_BREAKER_IDS)),
    AfterValidator(lambda ids: tuple(sorted(set(ids)))),
]
Order = Annotated[tuple[str, ...], BeforeValidator(_order)]
