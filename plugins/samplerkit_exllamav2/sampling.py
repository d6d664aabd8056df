"""Runs a request's chain inside the engine's sampler, after CFG, bias, filters and healing.

`sample` has the history and `sample_basic` has the final logits, so both are wrapped.
"""

import inspect
import math
from contextvars import ContextVar
from typing import Any

import torch
from exllamav2.generator import sampler

from samplerkit import apply
from samplerkit.engine import draw_seed
from samplerkit_exllamav2.generation import GENERATION
from samplerkit_patches import Wrap, expect_parameters
from samplerkit_patches.exllamav2.shared.draw import Draw, Sample, intercept

# The engine blocks a token by giving it -1e30, which steps would take for a live logit.
BLOCKED_BELOW = -1e29
OUTSIDE_THE_PATCHES = 100

_SAMPLE = inspect.signature(sampler.ExLlamaV2Sampler.sample)
_arguments: ContextVar[dict[str, Any] | None] = ContextVar("samplerkit_exllamav2", default=None)


def plan() -> list[Wrap]:
    owner = sampler.ExLlamaV2Sampler
    expect_parameters(owner.sample, "logits", "settings", "sequence_ids", "random")
    return [Wrap(owner, "sample", _sample), intercept(sampler, _draw, OUTSIDE_THE_PATCHES)]


def _sample(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if not hasattr(args[1] if len(args) > 1 else kwargs["settings"], GENERATION):
        return wrapped(*args, **kwargs)
    arguments = _SAMPLE.bind(*args, **kwargs).arguments
    if arguments["logits"].is_inference() and not torch.is_inference_mode_enabled():
        arguments["logits"] = arguments["logits"].clone()  # The engine is about to write to them.
    token = _arguments.set(arguments)
    try:
        return wrapped(**arguments)
    finally:
        _arguments.reset(token)


def _draw(draw: Draw, sample: Sample) -> list[float]:
    arguments = _arguments.get()
    if arguments is None:
        return sample(draw)
    generation = getattr(arguments["settings"], GENERATION)
    blocked = arguments.get("blocked_tokens")
    logits = draw.allowed_logits()
    # With CFG there are two histories for one row, and the first is the one that counts.
    histories = arguments["sequence_ids"][: len(logits)]
    position = histories.shape[1]
    if blocked and (logits > BLOCKED_BELOW).any(1).all():
        logits.masked_fill_(logits <= BLOCKED_BELOW, -math.inf)
    healing = arguments.get("prefix_token") is not None  # That token is still the prompt's.
    if not generation.chains:
        generation.start(len(logits), position + healing, draw.random)
    draw = draw.with_logits(apply(logits, histories, generation.chains, inplace=True))
    if (seed := generation.plan.settings.seed) is not None:
        # A retry after a banned string needs a new number: the old one would pick the next id.
        retry = generation.chains[0].retry
        retries = len(retry) - 1 if retry is not None and retry[0] == position else 0
        retries += len(blocked or ())
        draw = draw._replace(random=draw_seed(seed, position, retries) / 2**63)
    return sample(draw.aligned())
