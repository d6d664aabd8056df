"""`parts.py`'s loops, compiled for histories that are arrays. Importing this loads numba."""

from samplerkit.backends.cpu.jit import IDS32, IDS64, INT, kernel
from samplerkit.reply.parts import Loops, last_turn, read_part

COMPILED = Loops(
    lambda table: table,
    kernel((IDS32, IDS32), (IDS32, IDS64))(last_turn),
    kernel((IDS32, INT, IDS32, INT, INT), (IDS32, INT, IDS64, INT, INT))(read_part),
)
