"""What the running call of `generate` knows and does not tell its processors.

They get ids and scores alone, which cannot show where the padding or the prompt ends, whether a
new call has begun, or whether rows are beams. So this module reads `generate`'s frame on the stack.
"""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationMixin

_GENERATE = inspect.unwrap(GenerationMixin.generate).__code__


@dataclass(frozen=True)
class GenerateCall:
    config: Any  # `generate` copies it for each call, so it also tells calls apart.
    prompt_ids: torch.Tensor
    attention_mask: torch.Tensor | None
    assisted: bool
    vocab_size: int

    @property
    def beams(self) -> bool:
        return bool(self.config.num_beams > 1)


def end_ids_of(generation_config: Any) -> list[int]:
    ids = generation_config.eos_token_id
    return [] if ids is None else torch.as_tensor(ids).flatten().tolist()


def running_calls() -> list[GenerateCall]:
    """The user's call, then its assistant's while that drafts. Empty outside `generate`."""
    calls = []
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        # Without `input_ids`, this `generate` has only passed its arguments on to another loop.
        if frame.f_code is _GENERATE and "input_ids" in (variables := frame.f_locals):
            calls.append(_describe(variables))
    return calls[::-1]


def _describe(variables: dict[str, Any]) -> GenerateCall:
    config, model_config = variables["generation_config"], variables["self"].config
    mask_name = "decoder_attention_mask" if model_config.is_encoder_decoder else "attention_mask"
    return GenerateCall(
        config=config,
        prompt_ids=variables["input_ids"],
        attention_mask=variables["model_kwargs"].get(mask_name),
        assisted=variables["generation_mode"] == "assisted_generation",
        vocab_size=model_config.get_text_config(decoder=True).vocab_size,
    )
