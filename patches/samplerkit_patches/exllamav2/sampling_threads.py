"""Inference mode belongs to a thread, and the generator's pool threads are outside it."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.exllamav2 import DYNAMIC
from samplerkit_patches.structure import expect_source, source_of


def in_inference_mode(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    import torch

    with torch.inference_mode():
        return wrapped(*args, **kwargs)


def plan(dynamic: ModuleType) -> list[Wrap]:
    job = dynamic.ExLlamaV2DynamicJob
    if "inference_mode" in source_of(job.receive_logits):
        raise AlreadyFixed("its jobs sample in inference mode")
    expect_source(dynamic.ExLlamaV2DynamicGenerator.iterate_gen, "submit(job.receive_logits")
    return [Wrap(job, "receive_logits", in_inference_mode)]


PATCH = Patch(
    name="exllamav2.sampling-threads",
    engine="exllamav2",
    symptom=(
        'A generator built in inference mode raises "Inplace update to inference tensor" '
        "once it samples on threads."
    ),
    changes_output=False,
    versions=">=0.2.4",
    modules=(DYNAMIC,),
    plan=plan,
)
