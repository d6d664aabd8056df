"""The types of settings, and the forms in which clients write them."""

import json
import math
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationError,
    WrapValidator,
)
from pydantic_core import PydanticCustomError

from samplerkit.steps.base import Setting

MAX_BREAKERS = 64
MAX_BREAKER_LENGTH = 256
MAX_TOKEN_IDS = 65_536
CUTOFF_UNIT = 1e-4
# JSON spends at most 12 characters on one of a breaker's.
_MAX_TEXT_LENGTH = MAX_BREAKERS * (12 * MAX_BREAKER_LENGTH + 16)
_INT32_MAX = 2**31 - 1

# The kinds of error that are forgiven in a field whose step is off.
OUT_OF_RANGE = {
    *("greater_than", "greater_than_equal", "less_than", "less_than_equal", "int_from_float"),
    *("string_too_long", "too_many", "unreadable"),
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


def _watch_or_switch(value: Any, as_switch: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() == "watch":
        return "watch"
    try:
        return as_switch(value)
    except ValidationError:
        raise ValueError('should be true, false or "watch"') from None


def _version_2(value: int) -> int:
    if value not in (0, 2):
        raise ValueError("should be 0 or 2")
    return value


def items(value: Any, limit: int, longest_text: int = _MAX_TEXT_LENGTH) -> Any:
    """A list, a JSON array inside a string, or that string without its brackets."""
    if isinstance(value, str):
        if len(value) > longest_text:
            raise ValueError(f"should have at most {longest_text} characters")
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


def _number(**bounds: Any) -> Any:
    return Field(allow_inf_nan=False, **bounds)


_Numeric = BeforeValidator(_not_a_switch)
_Float32 = AfterValidator(_saturated)
_OffIfNegative = AfterValidator(_zero_if_negative)

Positive = Annotated[float, _number(gt=0), _Numeric, _Float32]
Sigmas = Annotated[float, _number(), _Numeric, _Float32, _OffIfNegative]
Target = Annotated[float, _number(le=1), _Numeric, _Float32, _OffIfNegative]
Cutoff = Annotated[float, _number(ge=0, le=1e4), _Numeric, AfterValidator(_in_ten_thousandths)]
Count = Annotated[int, Field(ge=-1, le=_INT32_MAX), _Numeric, _OffIfNegative]
AtLeastOne = Annotated[int, Field(ge=0, le=_INT32_MAX), _Numeric, AfterValidator(lambda n: n or 1)]
# -1 is how other programs say that there is no budget.
Budget = Annotated[
    Annotated[int, Field(ge=-1, le=_INT32_MAX, strict=False), _Numeric] | None,
    AfterValidator(lambda tokens: None if tokens == -1 else tokens),
]
MirostatMode = Annotated[int, BeforeValidator(_mirostat_mode), AfterValidator(_version_2)]
OnOffOrWatch = Annotated[bool, WrapValidator(_watch_or_switch), PlainSerializer(lambda mode: mode)]
Marker = Annotated[str, Field(max_length=64)]
Message = Annotated[str, Field(max_length=512)]
Seed = Annotated[
    Annotated[int, Field(ge=-(2**63), lt=2**64), _Numeric] | None,
    AfterValidator(lambda seed: None if seed == -1 else seed),
]
Breakers = Annotated[
    tuple[Annotated[str, Field(max_length=MAX_BREAKER_LENGTH)], ...],
    BeforeValidator(lambda value: items(value, MAX_BREAKERS)),
    AfterValidator(lambda breakers: tuple(dict.fromkeys(filter(None, breakers)))),
]
TokenIds = Annotated[
    tuple[Annotated[int, Field(ge=-(2**63), lt=2**63)], ...],
    BeforeValidator(lambda value: items(value, MAX_TOKEN_IDS)),
    AfterValidator(lambda ids: tuple(sorted(set(ids)))),
]


def annotation_of(setting: Setting) -> Any:
    """A number must also fit the 32 bits that a device holds it in."""
    low, high = setting.minimum, setting.maximum
    if setting.annotation is not None:
        return setting.annotation
    if isinstance(setting.default, bool):
        return bool
    if isinstance(setting.default, float):
        return Annotated[float, _number(ge=low, le=high), _Numeric, _Float32]
    low = -_INT32_MAX if low is None else max(int(low), -_INT32_MAX)
    high = _INT32_MAX if high is None else min(int(high), _INT32_MAX)
    return Annotated[int, Field(ge=low, le=high), _Numeric]
