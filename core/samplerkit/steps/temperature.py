"""Temperature, fixed or following the entropy."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from samplerkit.steps.base import LogitsStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.device.rows import Rows
    from samplerkit.host.row import Row
    from samplerkit.settings import Settings

# A row whose best logit would grow past this is shifted to zero first, to fit half precision.
LARGEST_SCALED = 1e4
# A dynamic temperature below this counts as zero, because its inverse would overflow.
SMALLEST_TEMPERATURE = 1e-35


def is_dynamic(settings: Settings) -> bool:
    return settings.dynatemp_high > settings.dynatemp_low


def is_greedy(settings: Settings) -> bool:
    return settings.temperature == 0 and not is_dynamic(settings)


class Temperature(LogitsStep):
    name = "temperature"
    switches = ("temperature", "dynatemp_high")
    tuning = ("dynatemp_low", "dynatemp_exponent")
    fused = True

    def is_active(self, settings: Settings) -> bool:
        return settings.temperature != 1 or is_dynamic(settings)

    def uses_tuning(self, settings: Settings) -> bool:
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

    def apply_to_row(self, row: Row) -> None:
        settings = row.settings
        temperature, low, high = settings.temperature, settings.dynatemp_low, settings.dynatemp_high
        if high > low:
            count, _ = row.spread()
            if count == 1:
                return
            share = min(max(row.entropy / math.log(count), 0), 1) ** settings.dynatemp_exponent
            temperature = low + (high - low) * share
        if temperature < SMALLEST_TEMPERATURE:
            row.cut(row.best)
        else:
            shift = row.best if abs(row.best) > LARGEST_SCALED * temperature else 0.0
            row.divide(shift, temperature)
