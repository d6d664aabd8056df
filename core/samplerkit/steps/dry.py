"""DRY: penalise a token by the length of the repeat that it would extend."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit import host
from samplerkit.steps.base import HistoryStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.arrays import Floats, Ids
    from samplerkit.chain import Chain
    from samplerkit.device.rows import Hits
    from samplerkit.host.row import Row

MAX_EXPONENT = 256
MAX_PENALTY = 10_000.0


class Dry(HistoryStep):
    name = "dry"
    switches = ("dry_multiplier",)
    tuning = (
        "dry_base",
        "dry_allowed_length",
        "dry_range",
        "dry_sequence_breakers",
        "dry_breaker_ids",
    )

    def find(self, history: Ids, chain: Chain, vocab_size: int) -> tuple[Ids, Floats]:
        settings = chain.settings
        return host.history_kernels.dry_penalties(
            history[self.window_start(len(history), chain, settings.dry_range) :],
            chain.rules,
            vocab_size,
            settings.dry_multiplier,
            settings.dry_base,
            settings.dry_allowed_length,
        )

    def scatter(self, logits: Tensor, hits: Hits) -> None:
        logits.view(-1).index_add_(0, hits.places, hits.amounts, alpha=-1)

    def apply_to_row(self, row: Row) -> None:
        history, settings = row.history, row.settings
        host.history_kernels.subtract_dry_penalties(
            history[self.window_start(len(history), row.chain, settings.dry_range) :],
            row.chain.rules,
            row.edit(),
            settings.dry_multiplier,
            settings.dry_base,
            settings.dry_allowed_length,
        )
