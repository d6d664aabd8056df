"""Other values of a step's settings, for the rows of one batch."""

from collections.abc import Iterator, Mapping
from typing import Any

from samplerkit.steps import Step


def variants(step: Step, settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Pairs of a setting and a value near the one that it has. Some may be invalid."""
    for name, setting in step.settings.items():
        value = settings.get(name, setting.default)
        others = [setting.default]
        if isinstance(value, bool):
            others += [not value]
        elif isinstance(setting.default, int) and isinstance(value, int):
            others += [value // 2, value + 1, 2 * value + 3]
        elif isinstance(value, int | float):
            others += [value / 2, value * 1.5, value + 0.25, value + 2]
        yield from ((name, other) for other in others if other != value)
    yield "min_keep", 20
    yield "ignore_prompt", True
