"""`run` writes the penalty into what `run_model` returned, outside inference mode."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.nanovllm import RUNNER
from samplerkit_patches.structure import expect_source


def writable_logits(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    import torch

    logits = wrapped(*args, **kwargs)  # None on all ranks but the first.
    if logits is None or not logits.is_inference() or torch.is_inference_mode_enabled():
        return logits
    return logits.clone()


def plan(module: ModuleType) -> list[Wrap]:
    from samplerkit_patches.nanovllm._probe import holds

    # The neighbour has the penalty sent even by a copy with the fault of nanovllm.ignored-settings.
    requests = {"repetition_penalty": 1.5}, {"repetition_penalty": 1.0}
    if holds(
        module, lambda step: not step.ignored("repetition_penalty", 1.5), *requests, read_only=True
    ):
        raise AlreadyFixed("this copy applies a repetition penalty without an error, or has none")
    expect_source(module.ModelRunner.run, "self.run_model(")
    return [Wrap(module.ModelRunner, "run_model", writable_logits)]


PATCH = Patch(
    name="nanovllm.inference-tensor",
    engine="nanovllm",
    symptom='A repetition penalty raises "Inplace update to inference tensor", under CFG too.',
    changes_output=False,
    cures=("repetition_penalty",),
    modules=(RUNNER,),
    plan=plan,
)
