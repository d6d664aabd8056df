"""ExLlamaV2's sampler fields under samplerkit's names, including the values that mean "off".

The engine accepts any number, and an error in its step would stop every job. So values that
samplerkit would refuse are clamped to its limits.
"""

from typing import Any

GREEDY_BELOW = 0.01
# In the engine's order. Each is off at 0.
CUTS = ("top_k", "top_p", "top_a", "min_p", "tfs", "typical")


def _clamped(value: float, low: float = 0, high: float = 2**31 - 1) -> float:
    return min(value, high) if value > low else low  # NaN too becomes `low`.


def cut(name: str, value: float) -> dict[str, Any]:
    is_on = value > 0 and (value < 1 or name in ("top_k", "top_a"))
    return {"typical_p" if name == "typical" else name: _clamped(value)} if is_on else {}


def temperature(value: float) -> dict[str, Any]:
    return {"temperature": _clamped(value) if value >= GREEDY_BELOW else 0}


def dynamic_temperature(source: Any) -> dict[str, Any]:
    if source.max_temp <= source.min_temp:
        return {}
    return {
        "dynatemp_low": _clamped(source.min_temp),
        "dynatemp_high": _clamped(source.max_temp),
        "dynatemp_exponent": _clamped(source.temp_exponent),
    }


def smoothing(value: float) -> dict[str, Any]:
    return {"smoothing_factor": _clamped(value)}


def dry(settings: Any) -> dict[str, Any]:
    return {
        "dry_multiplier": _clamped(settings.dry_multiplier),
        "dry_base": _clamped(settings.dry_base, 1),
        "dry_allowed_length": _clamped(settings.dry_allowed_length, 1, 256),
        "dry_range": _clamped(settings.dry_range or 0),
    }


def xtc_threshold(value: float) -> dict[str, Any]:
    return {"xtc_threshold": _clamped(value, 0, 1)}
