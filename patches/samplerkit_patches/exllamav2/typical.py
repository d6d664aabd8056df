"""The C++ loop stops before it counts the token that reaches the limit."""

from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import SAMPLER


def plan(sampler: ModuleType) -> list[Wrap]:
    from samplerkit_patches.exllamav2._ahead import take_over

    return [take_over(sampler, "typical", when=lambda draw: 0 < draw.typical < 1)]


PATCH = Patch(
    name="exllamav2.typical",
    engine="exllamav2",
    symptom="Typical sampling keeps one token too few.",
    changes_output=True,
    cures=("typical",),
    versions=">=0.2.4",
    modules=(SAMPLER,),
    plan=plan,
)
