"""Telling when a reply has fallen into a loop."""

from samplerkit.reply.loops.detector import Detector
from samplerkit.reply.loops.whole_reply import find_loop

__all__ = ["Detector", "find_loop"]
