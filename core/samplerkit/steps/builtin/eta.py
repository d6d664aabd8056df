"""Eta sampling: an epsilon cut that relaxes when the entropy is high."""

import math
from typing import Any

from samplerkit.backends.threshold import Threshold
from samplerkit.steps import values
from samplerkit.steps.base import Setting, ThresholdCut


class Eta(ThresholdCut):
    name = "eta"
    aliases = ("eta_cutoff",)
    place = 110
    switches = {"eta_cutoff": Setting(0.0, annotation=values.Cutoff)}
    example = {"eta_cutoff": 300}

    def threshold(self, settings: Any) -> list[Threshold]:
        eta = settings.eta_cutoff * values.CUTOFF_UNIT
        return [Threshold.probability(eta), Threshold.probability(math.sqrt(eta), entropy_power=1)]


STEP = Eta()
