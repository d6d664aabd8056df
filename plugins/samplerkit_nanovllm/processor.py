"""The chain behind the engine's `logits_processor(input_ids, logits)` hook."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samplerkit import Chain, Settings, apply
from samplerkit.drawing import draw

Hook = Callable[[Tensor, Tensor], Tensor]


class Processor:
    """Stands in the `SamplingParams`, which many prompts may share, and starts a hook for each."""

    def __init__(
        self, settings: Settings, tokenizer: Any, first: Hook | None, greedy: bool
    ) -> None:
        self._settings, self._tokenizer = settings, tokenizer
        self._first, self._greedy = first, greedy
        self.start(0)  # Whatever is refused, or slow to build, is so now and not in a step.

    def start(self, prompt_length: int) -> Hook:
        end_id = getattr(self._tokenizer, "eos_token_id", None)
        end_ids = () if end_id is None else (end_id,)
        chain = Chain(self._settings, self._tokenizer, prompt_length, end_ids)

        def hook(input_ids: Tensor, logits: Tensor) -> Tensor:
            # The caller's processor constrains the output, and a cut must see its mask.
            if self._first is not None:
                logits = self._first(input_ids, logits)
            return self._choose(apply(logits, input_ids, [chain]), input_ids.shape[1])

        return hook

    def _choose(self, logits: Tensor, position: int) -> Tensor:
        """Leave the engine one token, if its own draw would not do."""
        if self._greedy:
            token = logits.argmax(1, keepdim=True)
        elif self._settings.seed is not None:
            token = draw(logits, self._settings.seed, position)
        else:
            return logits
        return torch.full_like(logits, -math.inf).scatter_(1, token, 0)
