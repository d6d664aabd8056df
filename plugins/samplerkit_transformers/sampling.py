"""Sampling in which the chain alone decides."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import LogitsProcessorList

from samplerkit import Chain, Settings, SettingsError
from samplerkit.engine.worker import draw
from samplerkit_transformers.generate_call import GenerateCall
from samplerkit_transformers.processor import PENALTIES, WARPERS, LogitsProcessor

# A lead at which every other token's probability is exactly 0 in float32.
_CERTAIN = 1000


def generate_kwargs(
    settings: Settings | Mapping[str, Any], tokenizer: Any = None
) -> dict[str, Any]:
    """Arguments for `generate` with which `settings` alone choose each token.

    They switch off `generate`'s own temperature, cuts and repetition penalties, the model's
    defaults included. With a `seed`, the draw depends on nothing but the seed and the position.
    The loop guard and the thinking budget alone switch nothing off.
    """
    settings = Settings.parse(settings)
    processor = LogitsProcessor(settings, tokenizer)
    greedy = processor.plan.is_greedy
    if (processor.plan.chain or processor.plan.idle) and not processor.plan.engine:
        return {"logits_processor": LogitsProcessorList([processor])}
    if settings.seed is not None and not greedy:
        processor = _SeededSampler(settings, tokenizer)
    return {
        **dict.fromkeys([*PENALTIES, *WARPERS, "top_h"]),
        "do_sample": not greedy,
        "logits_processor": LogitsProcessorList([processor]),
    }


class _SeededSampler(LogitsProcessor):
    """Makes the draw too, because `generate` draws for all rows from torch's one generator."""

    def _admit(self, call: GenerateCall) -> None:
        if call.beams:
            raise SettingsError(
                "seed: beams are drawn together from torch's generator; use transformers.set_seed"
            )
        super()._admit(call)

    def _process(
        self, scores: torch.Tensor, histories: list[torch.Tensor], chains: list[Chain]
    ) -> torch.Tensor:
        scores = super()._process(scores, histories, chains).float()
        rows = zip(scores.split(1), histories, chains, strict=True)
        drawn = [draw(row, chain.seed, len(history)) for row, history, chain in rows]
        # Raised, with the others left unmasked: prompt lookup drops a draft that it sees masked.
        lead = scores.amax(-1, keepdim=True) + _CERTAIN
        return scores.scatter(1, torch.cat(drawn), lead)
