"""The state of a chain's stateful step, by position, so that it survives repeats and rewinds."""

from typing import Any

from samplerkit.arrays import Ids
from samplerkit.backends.layout import RING


class StepState:
    """A step never sees the draw. It learns the token at the next call, from the history.

    States and distributions have the form that the step's path gives them: tensors in torch, and a
    float and a row's survivors on the CPU kernels.
    """

    def __init__(self) -> None:
        self._states: dict[int, Any] = {}
        self._distributions: dict[int, Any] = {}
        # The newest token at each position, where the history is on the host.
        self._tokens: dict[int, int] = {}
        # From `interrupt` until the next `follow`: the token of the latest draw.
        self._drawn: int | None = None

    def interrupt(self, tokens: Ids) -> None:
        """The request leaves its slot, which has these tokens. It may return with others."""
        if self._drawn is None and self._distributions:
            latest = max(self._distributions)
            self._distributions = {latest: self._distributions[latest]}
            self._drawn = int(tokens[min(latest, len(tokens) - 1)])

    def follow(self, history: Ids) -> None:
        """Forget what came after the point where `history` leaves the one seen so far."""
        position = len(history)
        is_next = position - 1 == max(self._distributions, default=None)
        drawn, self._drawn = self._drawn, None
        if drawn is not None and drawn != history[-1]:
            self._distributions = {}
        for at in [position - 1] if is_next and drawn is None else sorted(self._tokens):
            if at <= position and at in self._tokens and self._tokens[at] != history[at - 1]:
                for table in (self._states, self._distributions, self._tokens):
                    for later in [known for known in table if known >= at]:
                        del table[later]
                break
        self._tokens[position] = int(history[-1])
        if len(self._tokens) > RING:
            del self._tokens[next(iter(self._tokens))]

    def recall(self, position: int) -> tuple[Any, Any]:
        """The state to start from, and the distribution that the newest token was drawn from.

        The distribution is None if the state has already taken that draw into account.
        """
        if position - 1 in self._distributions and position - 1 in self._states:
            return self._states[position - 1], self._distributions[position - 1]
        if position not in self._states:
            # Tokens that were forced, not drawn, leave the state as it was.
            position = max((known for known in self._states if known < position), default=-1)
        return self._states.get(position), None

    def remember(self, position: int, state: Any, distribution: Any) -> None:
        self._states.pop(position, None)
        self._states[position] = state
        if len(self._states) > RING:
            del self._states[next(iter(self._states))]
        self._distributions[position] = distribution
        # Keep the furthest too: a preempted request's prefill calls at earlier positions first.
        needed = (position - 1, position, max(self._distributions))
        self._distributions = {at: d for at, d in self._distributions.items() if at in needed}
