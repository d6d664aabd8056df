"""Telling when a reply has fallen into a loop."""

from samplerkit.reply.loops.detector import Detector
from samplerkit.reply.loops.whole_reply import find_loop
from samplerkit.text.symbols import symbol_table
from samplerkit.text.vocabulary import Vocabulary

__all__ = ["Detector", "find_loop", "warm_up"]


def warm_up(vocabulary: Vocabulary) -> None:
    """For the process that admits requests, so that none waits for the guard's table.

    The process that watches replies needs no warming up.
    """
    symbol_table(vocabulary)
