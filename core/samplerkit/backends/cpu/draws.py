"""What a stateful step keeps of a row, to learn at its next call how likely the drawn token was."""

from typing import NamedTuple

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.cpu.row import Row
from samplerkit.backends.masking import MASKED_FROM


class Distribution(NamedTuple):
    """A row's `ids` and `values`: after a deep cut, only its survivors."""

    ids: Ids
    values: Floats
    best: float
    log_total: float

    def log_p(self, token: int) -> float | None:
        """None for a token that could not be drawn."""
        if len(self.ids):
            found = self.values[self.ids == token]
        else:
            found = self.values[token : token + 1] if token >= 0 else self.values[:0]
        if len(found) and found[0] > MASKED_FROM:
            return float(found[0]) - self.best - self.log_total
        return None


def recall(row: Row, initial: float) -> tuple[float, float | None]:
    """The state, and the newest token's log-probability if that draw is still to be counted."""
    if row.position:
        row.chain.state.follow(row.history)
    state, earlier = row.chain.state.recall(row.position)
    log_p = None if earlier is None else earlier.log_p(int(row.history[-1]))
    return initial if state is None else state, log_p


def remember(row: Row, state: float) -> None:
    """Keep the state, and the row's distribution as it is now."""
    # Chunked prefill calls at positions inside the prompt, where nothing is drawn.
    if row.position >= row.chain.prompt_length:
        distribution = Distribution(row.ids, row.values.copy(), row.best, row.log_total)
        row.chain.state.remember(row.position, state, distribution)
