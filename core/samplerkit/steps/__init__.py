"""What a step is made of. docs/architecture.md shows how to add one."""

from typing import Any

from samplerkit.backends.threshold import Threshold
from samplerkit.steps.base import HistoryStep, Setting, StatefulStep, Step, ThresholdCut
from samplerkit.steps.registry import active_steps
from samplerkit.steps.registry import registry as _registry

__all__ = [
    "HistoryStep",
    "Setting",
    "StatefulStep",
    "Step",
    "Threshold",
    "ThresholdCut",
    "active_steps",
]


def __getattr__(name: str) -> Any:
    """Two names of release 0.1, which cannot be constants now that packages add steps."""
    if name == "STEPS":
        return _registry().steps
    if name == "STEP_NAMES":
        return tuple(_registry().by_name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
