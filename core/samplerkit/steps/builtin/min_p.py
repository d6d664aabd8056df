"""Min-p: keep the tokens above a share of the best probability."""

from typing import Any

from samplerkit.backends.threshold import Threshold
from samplerkit.steps.base import Setting, ThresholdCut


class MinP(ThresholdCut):
    name = "min_p"
    place = 140
    switches = {"min_p": Setting(0.0, minimum=0, maximum=1)}
    example = {"min_p": 0.1}

    def threshold(self, settings: Any) -> Threshold:
        return Threshold.probability(settings.min_p, best_power=1)


STEP = MinP()
