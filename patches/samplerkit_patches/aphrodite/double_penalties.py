"""The sampler applies the penalties after the logits processors, and again among its own steps."""

from dataclasses import fields, replace
from types import ModuleType, SimpleNamespace
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.structure import expect, expect_parameters


def without_penalties(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    def call(logits: Any, sampling_metadata: Any) -> Any:
        if not sampling_metadata.no_penalties:
            sampling_metadata = replace(sampling_metadata, no_penalties=True)
        return wrapped(logits, sampling_metadata)

    return call(*args, **kwargs)


def count_penalty_passes(module: ModuleType, method: str) -> int:
    """Run a method of the engine's sampler on one CPU row, with only the penalties on."""
    import torch

    passes = []

    class Ops(module.SamplingOps):  # type: ignore[name-defined, misc]
        def apply_penalties(self, logits: Any, sampling_metadata: Any, *_: Any) -> Any:
            passes.append(not sampling_metadata.no_penalties)
            return logits

    # Without the penalties' values, code that applies them some other way raises an error here.
    names = [field.name for field in fields(module.SamplingMetadata)]
    metadata = SimpleNamespace(**{name: None for name in names if "penalties" not in name})
    metadata.no_penalties = False
    metadata.logitsprocs = SimpleNamespace(argmax_invariant=[], non_argmax_invariant=[])
    sampler = object.__new__(module.Sampler)  # Its constructor chooses GPU kernels.
    vars(sampler).update(
        sampling_ops=Ops(),
        logprobs_mode="raw_logprobs",
        sample=lambda logits, *_: (logits.argmax(-1), None),
    )
    getattr(sampler, method)(torch.zeros(1, 2, device="cpu"), metadata)
    return sum(passes)


def plan(module: ModuleType) -> list[Wrap]:
    sampler = module.Sampler
    total = count_penalty_passes(module, "forward")
    if total == 1:
        raise AlreadyFixed("this copy applies the penalties once")
    expect_parameters(sampler._execute_samplers_in_order, "self", "logits", "sampling_metadata")
    late = count_penalty_passes(module, "_execute_samplers_in_order")
    expect(
        (total, late) == (2, 1),
        f"Sampler applies the penalties {total} times, {late} of them among its own steps",
    )
    # The first pass is the one to keep, because it also counts draft tokens.
    return [Wrap(sampler, "_execute_samplers_in_order", without_penalties)]


PATCH = Patch(
    name="aphrodite.double-penalties",
    engine="aphrodite",
    symptom="Model Runner V1 applies the repetition, frequency and presence penalties twice.",
    changes_output=True,
    cures=("repetition_penalty", "frequency_penalty", "presence_penalty"),
    versions=">=0.23",
    modules=("aphrodite.v1.sample.sampler",),
    plan=plan,
)
