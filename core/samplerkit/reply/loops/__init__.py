"""Telling when a reply has fallen into a loop."""

from samplerkit.reply.loops.detector import (
    LOOK_EVERY,
    LOOP_TOKENS,
    LoopDetector,
    find_loop,
    warm_up,
)

__all__ = ["LOOK_EVERY", "LOOP_TOKENS", "LoopDetector", "find_loop", "warm_up"]
