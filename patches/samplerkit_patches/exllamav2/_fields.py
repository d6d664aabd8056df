"""ExLlamaV2's sampler fields under samplerkit's names, with its ways of saying "off"."""

from typing import Any

GREEDY_BELOW = 0.01
# In the engine's order. Each is off at 0.
CUTS = ("top_k", "top_p", "top_a", "min_p", "tfs", "typical")


def cut(name: str, value: float) -> dict[str, Any]:
    is_on = value > 0 and (value < 1 or name in ("top_k", "top_a"))
    return {"typical_p" if name == "typical" else name: value} if is_on else {}


def temperature(value: float) -> dict[str, Any]:
    return {"temperature": value if value >= GREEDY_BELOW else 0}


def dynamic_temperature(source: Any) -> dict[str, Any]:
    if source.max_temp <= source.min_temp:
        return {}
    return {
        "dynatemp_low": max(source.min_temp, 0),
        "dynatemp_high": max(source.max_temp, 0),
        "dynatemp_exponent": max(source.temp_exponent, 0),
    }


def dry(settings: Any) -> dict[str, Any]:
    """The engine accepts any value, so those that samplerkit refuses go to the nearest limit."""
    return {
        "dry_multiplier": settings.dry_multiplier,
        "dry_base": max(settings.dry_base, 1),
        "dry_allowed_length": min(max(settings.dry_allowed_length, 1), 256),
        "dry_range": max(settings.dry_range or 0, 0),
    }


def xtc_threshold(value: float) -> dict[str, Any]:
    return {"xtc_threshold": min(max(value, 0), 1)}
