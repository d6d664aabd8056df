"""Epsilon sampling: keep the tokens above a fixed probability."""

from typing import Any

from samplerkit.backends.threshold import Threshold
from samplerkit.steps import values
from samplerkit.steps.base import Setting, ThresholdCut


class Epsilon(ThresholdCut):
    name = "epsilon"
    aliases = ("epsilon_cutoff",)
    place = 100
    switches = {"epsilon_cutoff": Setting(0.0, annotation=values.Cutoff)}
    example = {"epsilon_cutoff": 300}

    def threshold(self, settings: Any) -> Threshold:
        return Threshold.probability(settings.epsilon_cutoff * values.CUTOFF_UNIT)


STEP = Epsilon()
