"""What a step is made of. docs/architecture.md shows how to add one."""

from samplerkit.backends.threshold import Threshold
from samplerkit.steps.base import HistoryStep, Setting, StatefulStep, Step, ThresholdCut
from samplerkit.steps.registry import active_steps

__all__ = [
    "HistoryStep",
    "Setting",
    "StatefulStep",
    "Step",
    "Threshold",
    "ThresholdCut",
    "active_steps",
]
