"""Top-n-sigma: keep the logits within n standard deviations of the best."""

from typing import Any

from samplerkit.backends.threshold import Threshold
from samplerkit.steps import values
from samplerkit.steps.base import Setting, ThresholdCut


class TopNSigma(ThresholdCut):
    name = "top_n_sigma"
    aliases = ("top_nsigma",)
    place = 40
    switches = {"top_n_sigma": Setting(0.0, annotation=values.Sigmas, aliases=("nsigma",))}
    example = {"top_n_sigma": 1}

    def threshold(self, settings: Any) -> Threshold:
        return Threshold.sigmas(settings.top_n_sigma)


STEP = TopNSigma()
