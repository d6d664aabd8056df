"""The AVX2 softmax writes 32 floats at a time into a buffer as wide as the logits."""

from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import ISSUES, SAMPLER


def plan(sampler: ModuleType) -> list[Wrap]:
    from samplerkit_patches.exllamav2.shared.draw import intercept

    return [intercept(sampler, lambda draw, sample: sample(draw.aligned()), order=0)]


PATCH = Patch(
    name="exllamav2.logits-width",
    engine="exllamav2",
    symptom="Logits whose width is not a multiple of 32 corrupt the heap and crash the process.",
    changes_output=False,
    versions=">=0.2.4",
    upstream=f"{ISSUES}/778",
    modules=(SAMPLER,),
    plan=plan,
)
