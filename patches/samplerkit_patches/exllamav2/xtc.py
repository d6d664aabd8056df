"""The C++ removes a token by the next candidate's probability, as if the candidates were sorted."""

from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import SAMPLER


def plan(sampler: ModuleType) -> list[Wrap]:
    from samplerkit_patches.exllamav2._xtc import take_over_xtc

    return [take_over_xtc(sampler)]


PATCH = Patch(
    name="exllamav2.xtc",
    engine="exllamav2",
    symptom="XTC barely acts, or removes the wrong tokens, unless top_k or top_p sorted them.",
    changes_output=True,
    cures=("xtc",),
    versions=">=0.2.4",
    modules=(SAMPLER,),
    plan=plan,
)
