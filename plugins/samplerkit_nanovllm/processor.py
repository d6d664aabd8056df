"""The chain behind the engine's `logits_processor(input_ids, logits)` hook."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from samplerkit import Chain, apply
from samplerkit.engine import Plan
from samplerkit.engine.worker import draw

Hook = Callable[[Tensor, Tensor], Tensor]


class Processor:
    """Stands in the `SamplingParams`, which many prompts may share, and starts a hook for each."""

    def __init__(self, plan: Plan, first: Hook | None, max_tokens: int) -> None:
        self._plan, self._first, self._max_tokens = plan, first, max_tokens
        self.chain(0)  # Builds the tables now, and not in the engine's step.

    def chain(self, prompt_length: int) -> Chain:
        end_id = getattr(self._plan.capabilities.tokenizer, "eos_token_id", None)
        end_ids = () if end_id is None else (end_id,)
        return self._plan.start(prompt_length, end_ids, max_tokens=self._max_tokens)

    def start(self, prompt_length: int) -> Hook:
        chain = self.chain(prompt_length)

        def hook(input_ids: Tensor, logits: Tensor) -> Tensor:
            # The caller's processor constrains the output, and a cut must see its mask.
            if self._first is not None:
                logits = self._first(input_ids, logits)
            return self._choose(apply(logits, input_ids, [chain]), input_ids.shape[1])

        return hook

    def _choose(self, logits: Tensor, position: int) -> Tensor:
        """Leave the engine one token where its own draw would not do: greedy, or seeded."""
        if self._plan.is_greedy:
            token = logits.argmax(1, keepdim=True)
        elif self._plan.settings.seed is not None:
            token = draw(logits, self._plan.settings.seed, position)
        else:
            return logits
        return torch.full_like(logits, -math.inf).scatter_(1, token, 0)
