"""`parts.py`'s automaton, compiled for histories that are arrays. Importing this loads numba."""

from samplerkit.arrays import Ids
from samplerkit.backends.cpu.jit import IDS32, IDS64, INT, inline, kernel
from samplerkit.reply import parts

last_turn = kernel((IDS32, IDS32), (IDS32, IDS64))(parts.last_turn)
_read_part = inline(parts.read_part)


@kernel((IDS32, INT, IDS32), (IDS32, INT, IDS64))
def read_state(table: Ids, state: int, tokens: Ids) -> int:
    """The state after all of the tokens."""
    at = 0
    while at < len(tokens):
        at, state = _read_part(table, state, tokens, at, len(tokens))
    return state
