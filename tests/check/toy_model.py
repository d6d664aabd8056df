"""A language model of 400 words that continues "Repeat forever" loops, and otherwise rambles."""

import re
import zlib
from dataclasses import dataclass
from itertools import product

import numpy as np

KNOWN = ["Repeat", " forever", ":", "\n", " apple", " river", " very", " good", " salt", " water"]
MADE_UP = [" " + "".join(letters) for letters in product("bdfg", "aeiou", "klmn", "aeiou")]
WORDS = KNOWN + MADE_UP[: 400 - len(KNOWN)]
NEWLINE = WORDS.index("\n")
BREAKERS = {NEWLINE, WORDS.index(":")}
FAVOURITES = slice(20, 28)


def encode(text):
    def token(word):
        return WORDS.index(word) if word in KNOWN else 200 + zlib.crc32(word.encode()) % 200

    return [token(word) for word in re.findall(r" ?\w+|\W", text)]


@dataclass
class ToyModel:
    loop_logit: float = 10.0  # The other words' logits are standard normal.
    rival_logit: float = 5.0  # A newline's, which XTC may not remove.
    offset: float = 0.0
    weights: int = 0

    def __call__(self, history):
        logits = np.random.default_rng([self.weights, *history]).normal(size=len(WORDS))
        if history[0] == WORDS.index("Repeat") and history[-2:] == history[-4:-2]:
            logits[history[-2]], logits[NEWLINE] = self.loop_logit, self.rival_logit
        else:
            logits[FAVOURITES] += 4
        return logits + self.offset
