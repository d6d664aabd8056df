"""On the top-p path the 0 that stands for "no top-k" is clamped to 1."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.nanovllm import RUNNER, SAMPLE_PARAMETERS
from samplerkit_patches.structure import expect_source, source_of

# Both of the sampler's paths take a k beyond the vocabulary to mean all of it.
EVERY_TOKEN = 2**31 - 1


def spell_out_no_top_k(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    temperatures, cfg_scales, top_ks, *rest = wrapped(*args, **kwargs)
    if top_ks is not None:
        top_ks = top_ks.masked_fill(top_ks <= 0, EVERY_TOKEN)
    return temperatures, cfg_scales, top_ks, *rest


def plan(runner: ModuleType, sampler: ModuleType) -> list[Wrap]:
    if "top_k" not in source_of(sampler.Sampler.forward):
        raise AlreadyFixed("this copy has no top-k")
    if "k <= 0" in source_of(sampler.apply_top_k_top_p):
        raise AlreadyFixed("this copy leaves rows without top-k alone")
    expect_source(sampler.apply_top_k_top_p, "k.clamp(1, vocab_size)")
    expect_source(sampler.apply_top_k_only, "k >= vocab_size")
    expect_source(runner.ModelRunner.prepare_sample, SAMPLE_PARAMETERS)
    # Not the sampler itself: a wrapper there would lie inside torch.compile.
    return [Wrap(runner.ModelRunner, "prepare_sample", spell_out_no_top_k)]


PATCH = Patch(
    name="nanovllm.greedy-neighbours",
    engine="nanovllm",
    symptom="In a batch with top_p, one request's top_k makes those without it greedy.",
    changes_output=True,
    modules=(RUNNER, "nanovllm.layers.sampler"),
    plan=plan,
)
