"""Telling when a reply has fallen into a loop."""

from samplerkit.loops.compiled import warm_up
from samplerkit.loops.detector import LOOK_EVERY, LOOP_TOKENS, LoopDetector, find_loop

__all__ = ["LOOK_EVERY", "LOOP_TOKENS", "LoopDetector", "find_loop", "warm_up"]
