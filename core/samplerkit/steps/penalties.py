"""Repetition, frequency and presence penalties."""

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

# Penalised logits stay finite, and so do the differences between them.
LARGEST_LOGIT = 1e30


class Penalties(HistoryStep):
    name = "penalties"
    switches = ("repetition_penalty", "frequency_penalty", "presence_penalty")
    tuning = ("penalty_range",)

    def find(self, history: Ids, chain: Chain, vocab_size: int) -> tuple[Ids, Floats]:
        settings = chain.settings
        start = self.window_start(len(history), chain, settings.penalty_range)
        tokens, counts = host.history_kernels.count_tokens(
            history[start:], chain.prompt_length - start, vocab_size
        )
        amounts = counts * settings.frequency_penalty + (counts > 0) * settings.presence_penalty
        return tokens, amounts.clip(-LARGEST_LOGIT, LARGEST_LOGIT).astype("float32")

    def scatter(self, logits: Tensor, hits: Hits) -> None:
        old, penalty = logits.take(hits.places), hits.setting("repetition_penalty")
        new = (old / penalty).where(old > 0, old * penalty) - hits.amounts
        new = new.clamp(-LARGEST_LOGIT, LARGEST_LOGIT).where(old.isfinite(), old)
        logits.view(-1).scatter_(0, hits.places, new)

    def apply_to_row(self, row: Row) -> None:
        logits = row.edit()
        tokens, amounts = self.find(row.history, row.chain, len(logits))
        host.history_kernels.penalise(logits, tokens, amounts, row.settings.repetition_penalty)
