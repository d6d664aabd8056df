"""The kit for the process that has the logits."""

from samplerkit.backends.plain.draw import draw
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.host_slots import HostSlots
from samplerkit.runtime.slots import Slots, StepRows
from samplerkit.runtime.warmup import warm_up

__all__ = ["DeviceSlots", "HostSlots", "Slots", "StepRows", "draw", "warm_up"]
