"""samplerkit's samplers in nano-vllm, as ACE-Step vendors it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from samplerkit import Settings

__all__ = ["attach", "looped"]

Params = TypeVar("Params")


def attach(params: Params, settings: Settings | Mapping[str, Any], tokenizer: Any = None) -> Params:
    """A copy of the `SamplingParams` that samples with `settings`, for any number of prompts."""
    # This package is loaded to describe the engine too, and that must not import torch.
    from samplerkit_nanovllm.params import with_chain

    return with_chain(params, settings, tokenizer)


def looped(params: Any, prompt: list[int], generated: list[int]) -> bool:
    """Whether the loop guard ended this reply. `params` are those that `attach` returned."""
    return bool(params.logits_processor.chain(len(prompt)).looped(prompt + generated))
