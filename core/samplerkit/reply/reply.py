"""One reply as its watchers see it, and what a watcher is."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from samplerkit.arrays import Ids
from samplerkit.reply.parts import Part, PartReader
from samplerkit.reply.verdicts import Event, Verdict, Write

NEVER = sys.maxsize


class Reply:
    """`prompt` is held by reference. `max_tokens` also allows for the model's context."""

    def __init__(
        self, table: Ids | None, prompt: Sequence[int], max_tokens: int, min_tokens: int
    ) -> None:
        self._table = table
        self.prompt, self.max_tokens, self.min_tokens = prompt, max_tokens, min_tokens
        self.tokens: Sequence[int] = ()
        self.events: list[Event] = []

    @cached_property
    def parts(self) -> PartReader:
        """Only for a model that has markers."""
        assert self._table is not None
        return PartReader(self._table, self.prompt)

    def part_at(self, position: int) -> Part:
        """The part in which the token at this position is drawn."""
        return Part.ANSWER if self._table is None else self.parts.read(self.tokens, position)

    def continued(self, tokens: Sequence[int]) -> "Reply":
        """A copy with more tokens, which may yet be dropped. Only for a model that has markers."""
        other = Reply(self._table, self.prompt, self.max_tokens, self.min_tokens)
        other.tokens, other.parts = tokens, self.parts.fork()
        return other

    def has_room(self, position: int, closing: Sequence[int]) -> bool:
        """Whether the closing can be written there, and leave a token for the answer."""
        return 0 < len(closing) < self.max_tokens - position


class Watcher(ABC):
    """Reads a reply that only grows. It sees no token that may still be taken back."""

    # The length of the reply at which it has to look next.
    due: int

    @abstractmethod
    def look(self, position: int) -> Verdict:
        """The verdict after the first `position` tokens, which is where it was `due`."""

    def skip_to(self, position: int) -> None:
        """A closing has been written up to there."""
        self.due = max(self.due, position)

    @abstractmethod
    def written(self, verdict: Write) -> None:
        """Its own verdict has been carried out."""

    @abstractmethod
    def not_written(self, verdict: Write) -> None:
        """The engine could not carry out its verdict."""
