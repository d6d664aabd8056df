"""`run` writes the penalty into what `run_model` returned, outside inference mode."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.nanovllm import RUNNER
from samplerkit_patches.structure import expect, source_of


def writable_logits(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    import torch

    logits = wrapped(*args, **kwargs)  # None on all ranks but the first.
    if logits is None or not logits.is_inference() or torch.is_inference_mode_enabled():
        return logits
    return logits.clone()


def plan(module: ModuleType) -> list[Wrap]:
    source = source_of(module.ModelRunner.run)
    if "penalt" not in source:
        raise AlreadyFixed("this copy has no repetition penalty")
    start, *paths = source.split("self.run_model(")
    expect(paths, "ModelRunner.run does not call run_model")
    if start.startswith("@torch.inference_mode"):
        raise AlreadyFixed("this copy samples in inference mode")
    if all(".clone()" in path.partition("penalt")[0] for path in paths):
        raise AlreadyFixed("this copy clones the logits before the penalty")
    return [Wrap(module.ModelRunner, "run_model", writable_logits)]


PATCH = Patch(
    name="nanovllm.inference-tensor",
    engine="nanovllm",
    symptom='A repetition penalty raises "Inplace update to inference tensor", under CFG too.',
    changes_output=False,
    modules=(RUNNER,),
    plan=plan,
)
