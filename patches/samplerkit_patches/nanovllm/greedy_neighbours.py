"""On the top-p path the 0 that stands for "no top-k" is clamped to 1."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.nanovllm import RUNNER, SAMPLE_PARAMETERS
from samplerkit_patches.structure import expect, expect_source

# Both of the sampler's paths take a k beyond the vocabulary to mean all of it.
EVERY_TOKEN = 2**31 - 1


def replace_zero_top_k(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    temperatures, cfg_scales, top_ks, *rest = wrapped(*args, **kwargs)
    if top_ks is not None:
        top_ks = top_ks.masked_fill(top_ks <= 0, EVERY_TOKEN)
    return temperatures, cfg_scales, top_ks, *rest


def plan(runner: ModuleType, sampler: ModuleType) -> list[Wrap]:
    import torch

    from samplerkit_patches.nanovllm._probe import holds

    if holds(runner, lambda step: "top_k" not in step.fields_read, {"top_k": 1}):
        raise AlreadyFixed("this copy has no top-k")
    # If this holds the patch is harmless, so a copy that has the repair is patched too.
    with torch.device("cpu"):
        for top_p in (None, torch.ones(1)):
            logits, top_k = torch.tensor([[1.0, 2.0]]), torch.tensor([EVERY_TOKEN])
            kept = sampler.apply_top_k_top_p(logits, top_k, top_p).isfinite()
            expect(kept.all(), "apply_top_k_top_p cuts tokens for a k beyond the vocabulary")
    expect_source(runner.ModelRunner.prepare_sample, SAMPLE_PARAMETERS)
    # A wrapper on the sampler itself would run inside torch.compile.
    return [Wrap(runner.ModelRunner, "prepare_sample", replace_zero_top_k)]


PATCH = Patch(
    name="nanovllm.greedy-neighbours",
    engine="nanovllm",
    symptom="In a batch with top_p, one request's top_k makes those without it greedy.",
    changes_output=True,
    cures=("neighbours",),
    modules=(RUNNER, "nanovllm.layers.sampler"),
    plan=plan,
)
