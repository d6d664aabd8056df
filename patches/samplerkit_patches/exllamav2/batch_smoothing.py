"""The C++ loop over rows divides the temperature by the factor again for each row."""

from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import SAMPLER


def plan(sampler: ModuleType) -> list[Wrap]:
    from samplerkit_patches.exllamav2._ahead import take_over

    return [
        take_over(
            sampler,
            "temperature",
            when=lambda draw: draw.smoothing_factor > 0 and len(draw.logits) > 1,
        )
    ]


PATCH = Patch(
    name="exllamav2.batch-smoothing",
    engine="exllamav2",
    symptom="In a batch, smoothing_factor compounds from row to row.",
    changes_output=True,
    cures=("smoothing",),
    versions=">=0.2.4",
    modules=(SAMPLER,),
    plan=plan,
)
