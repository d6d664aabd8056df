"""The C++ heap evicts tokens until their mass is below p, then admits smaller ones that fit."""

from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import SAMPLER


def plan(sampler: ModuleType) -> list[Wrap]:
    from samplerkit_patches.exllamav2._ahead import take_over

    return [take_over(sampler, "top_p", when=lambda draw: 0 < draw.top_p < 1)]


PATCH = Patch(
    name="exllamav2.top-p",
    engine="exllamav2",
    symptom="top_p drops the token that crosses p, and keeps less likely ones in its place.",
    changes_output=True,
    cures=("top_p",),
    versions=">=0.2.4",
    modules=(SAMPLER,),
    plan=plan,
)
