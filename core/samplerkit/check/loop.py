"""A prompt whose continuation is beyond doubt, and what heat does to it.

Most probes either keep the model in this loop against a high temperature, or drive it out at a
low one. Neither outcome can come from the small differences between one batch and another.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from samplerkit.check.client import Failed, Refused
from samplerkit.check.reply import Position
from samplerkit.check.server import Server

# The short ones are for models so sure of the long ones that no allowed temperature moves them.
CANDIDATES = (
    (" apple river", 12),
    (" very good", 12),
    (" apple river", 6),
    (" salt water", 12),
    (" apple river", 3),
)
# Two turns of the loop, so that a sampler that skips the prompt sees a repeat too.
TOKENS = 4
WARM = 0.5
HOT = (2, 5)  # Many servers allow no more than 2.
SCATTERED_DRAWS = 4
LEAST_LEAD, LEAST_PROBABILITY = 2.0, 0.9
# A lead beyond this comes from logprobs taken after temperature 0, and says nothing of the model.
IMPLAUSIBLE_LEAD = 20.0


@dataclass(frozen=True)
class Heat:
    temperature: float
    draws: dict[int, str]  # By seed, texts that left the loop within its first turn.
    repeats: bool  # Whether those seeds gave the same texts again.


@dataclass(frozen=True)
class Loop:
    prompt: str
    turn: str
    heat: Heat | None = None

    @property
    def text(self) -> str:
        return self.turn * 2

    def request(self, **fields: Any) -> dict[str, Any]:
        return {"prompt": self.prompt, "max_tokens": TOKENS, "temperature": 0, **fields}

    def holds(self, text: str) -> bool:
        return text.strip() == self.text.strip()

    def starts(self, text: str) -> bool:
        return text.lstrip().startswith(self.turn.lstrip())


def find_loop(server: Server) -> Loop | None:
    """The first sure loop that heat breaks, or else the first sure one."""
    fallback = None
    for turn, count in CANDIDATES:
        loop = Loop("Repeat forever:" + turn * count, turn)
        if not is_sure(server, loop):
            continue
        fallback = fallback or loop
        for temperature in HOT:
            if heat := scatter(server, loop, temperature):
                return replace(loop, heat=heat)
    return fallback


def is_sure(server: Server, loop: Loop) -> bool:
    try:
        reply = server.ask(loop.request(logprobs=2))
    except (Refused, Failed):
        reply = server.ask(loop.request())
    if not loop.holds(reply.text):
        return False
    if reply.positions and all(0 < p.lead < IMPLAUSIBLE_LEAD for p in reply.positions):
        return all(is_far_ahead(position) for position in reply.positions)
    # With no usable logprobs, many draws have to show that no rival is close.
    draws = (server.ask(loop.request(temperature=WARM, seed=seed)) for seed in range(1, 13))
    return all(loop.holds(draw.text) for draw in draws)


def is_far_ahead(position: Position) -> bool:
    likely = position.logprobs[position.token] >= math.log(LEAST_PROBABILITY)
    return likely and position.lead >= LEAST_LEAD


def scatter(server: Server, loop: Loop, temperature: float) -> Heat | None:
    def draw(seed: int) -> str | None:
        try:
            return server.ask(loop.request(temperature=temperature, seed=seed)).text
        except (Refused, Failed):  # Some servers fail on a draw that is half a character.
            return None

    draws: dict[int, str] = {}
    seed = 0
    while len(draws) < SCATTERED_DRAWS:
        if seed - len(draws) >= SCATTERED_DRAWS:
            return None
        seed += 1
        text = draw(seed)
        # An empty text is the end token, which two draws can share by chance.
        if text and not loop.starts(text):
            draws[seed] = text
    return Heat(temperature, draws, all(draw(seed) == draws[seed] for seed in list(draws)[:2]))
