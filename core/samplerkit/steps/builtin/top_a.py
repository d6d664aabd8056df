"""Top-a: keep the tokens above a share of the best probability's square."""

from typing import Any

from samplerkit.backends.threshold import Threshold
from samplerkit.steps.base import Setting, ThresholdCut


class TopA(ThresholdCut):
    name = "top_a"
    place = 130
    switches = {"top_a": Setting(0.0, minimum=0)}
    example = {"top_a": 0.5}

    def threshold(self, settings: Any) -> Threshold:
        return Threshold.probability(settings.top_a, best_power=2)


STEP = TopA()
