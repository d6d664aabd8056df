"""Follows 11790e7d."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, kw_only=True)
class SamplingParams:
    max_tokens: int = 32
    min_tokens: int | None = None
    bad_token_ids: list[int] | None = None  # Without effect here.
    end_id: int | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    logits_processor: Any = None
    n: int = 1
    best_of: int | None = None
    use_beam_search: bool = False
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    # Accepted and ignored, as by the engine's default sampler until mid-2026.
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    thinking_token_budget: int | None = None
    return_context_logits: bool = False
    prompt_logprobs: int | None = None  # The worker checks that it could compute them.
    guided_decoding: Any = None  # Here simply the ids that the grammar allows.

    def __post_init__(self):
        self.best_of = self.best_of or self.n
        if self.top_k is not None and self.top_k < 0:
            raise ValueError(f"top_k is negative: {self.top_k}")
