"""The patch that has admission move Aphrodite's own sampler fields into a chain.

It is a switch that the plugin reads, so that SAMPLERKIT_PATCHES can leave the engine as it is.
"""

import os
from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.structure import expect


def plan(module: ModuleType) -> list[Wrap]:
    from samplerkit_vllm.aphrodite.engine import APHRODITE

    missing = APHRODITE.own_fields.keys() - set(module.SamplingParams.__struct_fields__)
    expect(not missing, f"SamplingParams has no {', '.join(sorted(missing))}")
    plugins = os.environ.get("APHRODITE_PLUGINS", "samplerkit").split(",")
    expect("samplerkit" in plugins, 'it needs "samplerkit" in APHRODITE_PLUGINS')
    return []


PATCH = Patch(
    name="aphrodite.samplers",
    engine="aphrodite",
    symptom=(
        "DRY penalises the wrong tokens, mirostat does nothing, XTC ignores the seed, and nsigma, "
        "mirostat and tfs change other requests. Model Runner V2 ignores all these fields."
    ),
    changes_output=True,
    versions=">=0.20",
    modules=("aphrodite.sampling_params",),
    plan=plan,
)
