"""Temperature, fixed or following the entropy."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from samplerkit.steps.base import Setting, Step

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows

# A row whose best logit would grow past this is shifted to zero first, to fit half precision.
LARGEST_SCALED = 1e4
# A dynamic temperature below this counts as zero, because its inverse would overflow.
SMALLEST_TEMPERATURE = 1e-35


def is_dynamic(settings: Any) -> bool:
    return bool(settings.dynatemp_high > settings.dynatemp_low)


def is_greedy(settings: Any) -> bool:
    return settings.temperature == 0 and not is_dynamic(settings)


class Temperature(Step):
    name = "temperature"
    aliases = ("temp", "dynamic_temperature")
    place = 50
    switches = {
        "temperature": Setting(1.0, minimum=0, aliases=("temp",)),
        "dynatemp_high": Setting(0.0, minimum=0, aliases=("dynatemp_max", "max_temp")),
    }
    tuning = {
        "dynatemp_low": Setting(0.0, minimum=0, aliases=("dynatemp_min", "min_temp")),
        "dynatemp_exponent": Setting(1.0, minimum=0),
    }
    example = {"temperature": 0.5}
    moves_with_temperature = True

    def is_active(self, settings: Any) -> bool:
        return settings.temperature != 1 or is_dynamic(settings)

    def uses_tuning(self, settings: Any) -> bool:
        return is_dynamic(settings)

    def is_extended(self, settings: Any) -> bool:
        return is_dynamic(settings)

    def apply(self, rows: Rows) -> Tensor:
        low, high = rows.setting("dynatemp_low"), rows.setting("dynatemp_high")
        count = rows.live.sum(1, keepdim=True)
        share = (rows.entropy / count.log()).clamp(0, 1) ** rows.setting("dynatemp_exponent")
        dynamic = (low + (high - low) * share).where(count > 1, 1)
        temperature = dynamic.where(high > low, rows.setting("temperature"))
        shift = rows.best.where(rows.best.abs() > LARGEST_SCALED * temperature, 0)
        greedy = rows.logits.masked_fill(rows.logits < rows.best, -math.inf)
        return greedy.where(temperature < SMALLEST_TEMPERATURE, (rows.logits - shift) / temperature)


STEP = Temperature()
