"""The sampler applies the penalties after the logits processors, and again among its own steps."""

from dataclasses import replace
from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.structure import expect_parameters, expect_source, source_of


def without_penalties(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    def call(logits: Any, sampling_metadata: Any) -> Any:
        if not sampling_metadata.no_penalties:
            sampling_metadata = replace(sampling_metadata, no_penalties=True)
        return wrapped(logits, sampling_metadata)

    return call(*args, **kwargs)


def plan(module: ModuleType) -> list[Wrap]:
    sampler = module.Sampler
    passes = (module.SamplingOps.apply_logits_processors, sampler._apply_sampler_order)
    if not all(".apply_penalties(" in source_of(each) for each in passes):
        raise AlreadyFixed("this copy applies the penalties once")
    expect_source(sampler.forward, ".apply_logits_processors(", "._execute_samplers_in_order(")
    expect_parameters(sampler._execute_samplers_in_order, "self", "logits", "sampling_metadata")
    # The second pass goes, because the first one counts draft tokens too.
    return [Wrap(sampler, "_execute_samplers_in_order", without_penalties)]


PATCH = Patch(
    name="aphrodite.double-penalties",
    engine="aphrodite",
    symptom="Model Runner V1 applies the repetition, frequency and presence penalties twice.",
    changes_output=True,
    versions=">=0.20",
    modules=("aphrodite.v1.sample.sampler",),
    plan=plan,
)
