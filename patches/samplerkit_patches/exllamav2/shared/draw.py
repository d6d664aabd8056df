"""Intercepting `sample_basic`, the first call that has the masks of filters and token healing."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from samplerkit_patches import Wrap
from samplerkit_patches.structure import expect_source

NO_TENSOR = torch.empty((1, 1), device="meta")
ALIGNMENT = 32

_CALL = (
    "ext_c.sample_basic(logits, 1.0 if settings.temperature_last else settings.temperature, "
    "settings.top_k, settings.top_p, settings.top_a, settings.min_p, settings.tfs, "
    "settings.typical, random, output_tokens, output_probs, output_kprobs, output_ktokens, "
    "logit_filter if logit_filter is not None else none_tensor, settings.mirostat, "
    "settings.mirostat_mu if settings.mirostat else [], settings.mirostat_tau, "
    "settings.mirostat_eta, settings.temperature if settings.temperature_last else 1.0, xtc_mask, "
    "settings.xtc_probability, settings.xtc_threshold, settings.min_temp, settings.max_temp, "
    "settings.temp_exponent, settings.smoothing_factor, settings.skew)"
)


class Draw(NamedTuple):
    """The arguments, in order. A tensor that is not used is a meta tensor."""

    logits: Tensor  # [rows, 1, width]
    temperature: float
    top_k: int
    top_p: float
    top_a: float
    min_p: float
    tfs: float
    typical: float
    random: float
    output_tokens: Tensor
    output_probs: Tensor
    output_kprobs: Tensor
    output_ktokens: Tensor
    logit_filter: Tensor  # [rows, width], True where allowed
    mirostat: bool
    mirostat_mu: list[float]
    mirostat_tau: float
    mirostat_eta: float
    post_temperature: float
    xtc_mask: Tensor  # [width], False where XTC must leave a token alone
    xtc_probability: float
    xtc_threshold: float
    min_temp: float
    max_temp: float
    temp_exponent: float
    smoothing_factor: float
    skew: float

    def allowed_logits(self) -> Tensor:
        """A copy as [rows, width], with the filter as a mask."""
        if self.logit_filter.is_meta:
            return self.logits[:, 0].clone()
        return self.logits[:, 0].masked_fill(~self.logit_filter, -math.inf)

    def with_logits(self, logits: Tensor) -> "Draw":
        return self._replace(logits=logits.unsqueeze(1), logit_filter=NO_TENSOR)

    def aligned(self) -> "Draw":
        """Padded to whole blocks, or the engine's softmax would write past its buffer's end."""
        missing = -self.logits.shape[-1] % ALIGNMENT
        if not missing:
            return self
        logits = pad(self.allowed_logits(), (0, missing), value=-math.inf)
        xtc_mask = self.xtc_mask if self.xtc_mask.is_meta else pad(self.xtc_mask, (0, missing))
        return self.with_logits(logits)._replace(xtc_mask=xtc_mask)


# Makes the draw, and returns mirostat's new state for each row.
Sample = Callable[[Draw], list[float]]


def intercept(
    sampler: ModuleType, handle: Callable[[Draw, Sample], list[float]], order: int
) -> Wrap:
    expect_source(sampler.ExLlamaV2Sampler.sample, _CALL)

    def wrapper(wrapped: Any, _: Any, args: Any, kwargs: Any) -> list[float]:
        return handle(Draw(*args, **kwargs), lambda draw: wrapped(*draw))

    return Wrap(sampler.ext_c, "sample_basic", wrapper, order)
