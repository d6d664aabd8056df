"""The C++ partition that min-p and top-a share steps one place past the survivors."""

from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import SAMPLER


def plan(sampler: ModuleType) -> list[Wrap]:
    from samplerkit_patches.exllamav2._ahead import take_over

    return [take_over(sampler, "min_p", when=lambda draw: 0 < draw.min_p < 1 or draw.top_a > 0)]


PATCH = Patch(
    name="exllamav2.min-p",
    engine="exllamav2",
    symptom="min_p and top_a admit one token too many, even one that top_k had cut.",
    changes_output=True,
    cures=("min_p", "top_a"),
    versions=">=0.2.4",
    modules=(SAMPLER,),
    plan=plan,
)
