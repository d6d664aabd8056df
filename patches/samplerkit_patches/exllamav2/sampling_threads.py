"""Inference mode belongs to a thread, and the generator's pool threads are outside it."""

from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import DYNAMIC
from samplerkit_patches.structure import expect_source


def in_inference_mode(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    import torch

    with torch.inference_mode():
        return wrapped(*args, **kwargs)


def plan(dynamic: ModuleType) -> list[Wrap]:
    job = dynamic.ExLlamaV2DynamicJob
    expect_source(dynamic.ExLlamaV2DynamicGenerator.iterate_gen, "submit(job.receive_logits")
    # Entering inference mode twice is harmless, so a copy that has the repair is patched too.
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
