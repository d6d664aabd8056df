"""Reading a policy's `limits`."""

import math
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from samplerkit.config.fields import every_setting
from samplerkit.config.names import keyed, setting_named
from samplerkit.errors import SettingsError, shown, unknown_name

Limits = dict[str, tuple[float, float]]

# Counts that have no default, each with its least value.
_BUDGETS = {"max_tokens": 1, "thinking_token_budget": 0}
_BOUNDS = TypeAdapter(tuple[FiniteFloat, FiniteFloat])


def read_limits(fields: Any) -> Limits:
    kinds = {name: type(setting.default) for name, setting in every_setting().items()}
    kinds |= dict.fromkeys(_BUDGETS, int)
    numbers = [name for name, kind in kinds.items() if kind in (int, float)]
    limits: Limits = {}
    for key, given in keyed(fields).items():
        name = setting_named(key) or key
        if name not in numbers:
            raise SettingsError(unknown_name(key, numbers, "number"))
        bounds = _bounds(given, is_whole=kinds[name] is int)
        if bounds is None or bounds[1] < _BUDGETS.get(name, -math.inf):
            raise SettingsError(f"{key} should be [least, most]; got {shown(given)}")
        if limits.setdefault(name, bounds) != bounds:
            raise SettingsError(f"{key} is a second limit on {name}")
    return limits


def _bounds(given: Any, is_whole: bool) -> tuple[float, float] | None:
    """None if no value lies within them."""
    try:
        low, high = _BOUNDS.validate_python(given)
    except ValidationError:
        return None
    if is_whole:
        low, high = math.ceil(low), math.floor(high)
    return (low, high) if low <= high else None
