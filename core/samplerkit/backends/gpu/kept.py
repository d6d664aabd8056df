"""What the cuts and the temperature of a stage have made of a row so far.

Every cut keeps the logits between two bounds, and a temperature leaves their order alone. So no
step writes: each narrows this description, and the stage's last pass carries it out.
"""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.records import INFINITY, MASKED_FROM, jit


class Kept(NamedTuple):
    # Values as the row holds them. Those from `low` to `high` stay.
    low: tl.tensor
    high: tl.tensor
    best: tl.tensor
    # One that stays becomes (value - shift) / temperature.
    shift: tl.tensor
    temperature: tl.tensor


@jit
def scalar(value: tl.constexpr) -> tl.tensor:
    """A constant that a loop or a branch may replace."""
    return tl.full([], value, tl.float32)


@jit
def everything(best: tl.tensor) -> Kept:
    return Kept(scalar(-INFINITY), scalar(INFINITY), best, scalar(0), scalar(1))


@jit
def keep_from(kept: Kept, floor: tl.tensor) -> Kept:
    """From now on `low` is finite, so every kind of mask is written as -inf."""
    low = tl.maximum(tl.maximum(kept.low, floor), MASKED_FROM)
    return Kept(low, kept.high, kept.best, kept.shift, kept.temperature)


@jit
def keep_up_to(kept: Kept, best: tl.tensor) -> Kept:
    """`best` is the value of a token that is kept."""
    return Kept(kept.low, best, best, kept.shift, kept.temperature)


@jit
def only_kept(kept: Kept, values: tl.tensor) -> tl.tensor:
    """With -inf for all others, and for every kind of mask."""
    stays = (values > MASKED_FROM) & (values >= kept.low) & (values <= kept.high)
    return tl.where(stays, values, -INFINITY)


@jit
def gaps_of(kept: Kept, values: tl.tensor) -> tl.tensor:
    """How far they lie above the best value, after the temperature."""
    return (values - kept.best) * (1 / kept.temperature)


@jit
def value_at(kept: Kept, gap: tl.tensor) -> tl.tensor:
    return kept.best + gap * kept.temperature


@jit
def logits_of(kept: Kept, values: tl.tensor) -> tl.tensor:
    return (values - kept.shift) / kept.temperature
