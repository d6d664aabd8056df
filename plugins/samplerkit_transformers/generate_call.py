"""What the running call of `generate` knows and does not tell its processors.

They get ids and scores alone, which cannot show where the padding or the prompt ends, whether a
new call has begun, or whether rows are beams. transformers has no hook that tells more, so this
module reads `generate`'s frame on the stack, and raises or warns if it cannot.
"""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationMixin, __version__

_OWN_LOOP = (
    "This model's generate has a decoding loop of its own, so samplerkit cannot see the attention "
    "mask, the end ids or beams. It takes leading pad tokens as padding, and rows to stay in place."
)


@dataclass(frozen=True)
class GenerateCall:
    config: Any  # `generate` copies it for each call, so its identity marks a new call.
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
    calls, in_generate = [], False
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name != "generate":
            continue
        variables, module = frame.f_locals, frame.f_globals.get("__name__", "")
        if module == GenerationMixin.__module__:
            # A call that hands its arguments to another `generate` has prepared no ids.
            handed_on = in_generate or isinstance(variables.get("custom_generate"), str)
            if "input_ids" in variables or not handed_on:
                calls.append(_describe(variables))
            in_generate = True
        elif isinstance(variables.get("self"), GenerationMixin) or "custom_generate" in module:
            in_generate = True
    if in_generate and not calls:
        warnings.warn(_OWN_LOOP, stacklevel=1)
    return calls[::-1]


def _describe(variables: dict[str, Any]) -> GenerateCall:
    needed = {"self", "generation_config", "generation_mode", "input_ids", "model_kwargs"}
    if missing := needed - variables.keys():
        raise RuntimeError(
            f"samplerkit does not support the generate of transformers {__version__}: it has no "
            f"variable {', '.join(sorted(missing))}. Update samplerkit, or use transformers 5.27."
        )
    config, model_config = variables["generation_config"], variables["self"].config
    mask_name = "decoder_attention_mask" if model_config.is_encoder_decoder else "attention_mask"
    return GenerateCall(
        config=config,
        prompt_ids=variables["input_ids"],
        attention_mask=variables["model_kwargs"].get(mask_name),
        assisted=variables["generation_mode"] == "assisted_generation",
        vocab_size=model_config.get_text_config(decoder=True).vocab_size,
    )
