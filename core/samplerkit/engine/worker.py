"""The kit for the process that has the logits."""

from samplerkit.backends.plain.draw import draw
from samplerkit.engine.pilot import Cut, Limits, Pilot, steer
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.host_slots import HostSlots
from samplerkit.runtime.slots import Slots, StepRows
from samplerkit.runtime.warmup import warm_up

__all__ = [
    "Cut",
    "DeviceSlots",
    "HostSlots",
    "Limits",
    "Pilot",
    "Slots",
    "StepRows",
    "draw",
    "steer",
    "warm_up",
]
