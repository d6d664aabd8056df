"""The processor for the legacy runtime's `ModelRunner.generate(logits_processor=...)`."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import torch

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit_patches import PatchError
from samplerkit_trtllm.processor import NO_BEAMS
from samplerkit_trtllm.template import ChainTemplate, apply_patches


class LegacyLogitsProcessor:
    """Runs the whole chain on every row. It may be reused, for one `generate` at a time."""

    def __init__(
        self,
        settings: Settings | Mapping[str, Any],
        tokenizer: Any = None,
        *,
        end_ids: Iterable[int] = (),
    ) -> None:
        self._template = ChainTemplate.of(settings, tokenizer, end_ids)
        self._request_ids = count()
        self._chains: list[Chain] = []
        apply_patches()

    def looped(self, prompt: list[int], generated: list[int]) -> bool:
        """Whether the loop guard ended this reply."""
        return self._template.chain(0, len(prompt)).looped([*prompt, *generated])

    def __call__(self, step: int, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        prompts: list[int] | None = getattr(input_ids, "prompt_lengths", None)
        if prompts is None:
            raise PatchError(
                "LegacyLogitsProcessor needs the patch trtllm.legacy-ids, without which it cannot "
                "tell tokens from padding"
            )
        if getattr(input_ids, "beams", 1) > 1:
            raise SettingsError(NO_BEAMS)
        if step == 0:
            self._chains = [self._template.chain(next(self._request_ids), n) for n in prompts]
        histories = [ids[-(n + step) :] for ids, n in zip(input_ids, prompts, strict=True)]
        return apply(scores, histories, self._chains, inplace=True)
