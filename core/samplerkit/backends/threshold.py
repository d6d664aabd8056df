"""A cut's threshold as data, which each backend evaluates in the same way for every cut."""

import math
from typing import NamedTuple

from samplerkit.backends.rounding import SLACK

MOST_THRESHOLDS = 2


class Threshold(NamedTuple):
    """How far the least logit that stays lies above the best one: a weighted sum of statistics.

    `log_total` is minus the log of the best probability, and `deviation` the standard deviation
    of the live logits.
    """

    offset: float = 0.0
    log_total: float = 0.0
    entropy: float = 0.0
    deviation: float = 0.0

    @staticmethod
    def probability(scale: float, best_power: float = 0, entropy_power: float = 0) -> "Threshold":
        """Keep p >= scale * max(p) ** best_power * exp(-entropy) ** entropy_power."""
        return Threshold(math.log(scale) - SLACK, 1 - best_power, -entropy_power)

    @staticmethod
    def sigmas(count: float) -> "Threshold":
        """Keep the logits within `count` standard deviations of the best."""
        return Threshold(deviation=-count * (1 + SLACK))
