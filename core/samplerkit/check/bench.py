"""What the probes of one check share."""

from dataclasses import dataclass
from functools import cached_property

from samplerkit.check.client import Fields, Refused
from samplerkit.check.loop import Heat, Loop, find_loop
from samplerkit.check.reply import Position
from samplerkit.check.report import Undecided
from samplerkit.check.server import Server

# Ids that are ordinary words in most vocabularies.
FORCEABLE_IDS = (2500, 5000, 4000, 7500, 1500, 6000)


@dataclass(frozen=True)
class Effect:
    """A request with a working sampler, and whether its text stays in the loop."""

    request: Fields
    holds: bool


@dataclass(frozen=True)
class Forced:
    """A request that gives one word over and over."""

    request: Fields
    text: str
    word: str


class Bench:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.effects: dict[str, Effect] = {}
        self.greedy_positions: dict[str, tuple[Position, ...]] = {}  # By prompt.

    def text(self, request: Fields) -> str:
        return self.server.ask(request).text

    @cached_property
    def found_loop(self) -> Loop | None:
        return find_loop(self.server)

    @property
    def loop(self) -> Loop:
        if self.found_loop is None:
            raise Undecided("the model continues none of the test loops with certainty")
        return self.found_loop

    @property
    def heat(self) -> Heat:
        if self.loop.heat is None:
            raise Undecided("no temperature that the server takes gets the model out of the loop")
        return self.loop.heat

    def require(self, sampler: str) -> None:
        if sampler not in self.effects:
            raise Undecided(f"needs {sampler} to work")

    @cached_property
    def forced(self) -> Forced | None:
        for token in FORCEABLE_IDS:
            bias = {str(token): 100}
            request = {"prompt": "A word:", "max_tokens": 4, "temperature": 0, "logit_bias": bias}
            try:
                text = self.text(request)
            except Refused:
                return None
            if word := repeated_word(text, 4):
                return Forced(request, text, word)
        return None


def repeated_word(text: str, times: int) -> str | None:
    """Letters only, so that it is no breaker; three or more, so that only one token spells it."""
    letters = "".join(text.split(" "))
    word = letters[: len(letters) // times]
    return word if len(word) > 2 and word.isalpha() and letters == word * times else None
