"""The patch that has admission move Aphrodite's own sampler fields into a chain.

It is a switch that the plugin reads, so that SAMPLERKIT_PATCHES can leave the engine as it is.
"""

import os
from types import ModuleType

from samplerkit_patches import Patch, Wrap, expect

# The fields that the engine has added for samplers that a chain has too, with their defaults.
FIELDS: dict[str, object] = {
    "dry_multiplier": 0.0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_sequence_breakers": None,
    "dry_sequence_breaker_ids": [],
    "dry_range": 0,
    "dry_max_ngram": 12,
    "dry_max_occurrences": 8,
    "dry_early_exit_match_len": 8,
    "no_repeat_ngram_size": 0,
    "nsigma": 0.0,
    "dynatemp_min": 0.0,
    "dynatemp_max": 0.0,
    "dynatemp_exponent": 1.0,
    "temperature_last": False,
    "smoothing_factor": 0.0,
    "smoothing_curve": 1.0,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "tfs": 1.0,
    "top_a": 0.0,
    "xtc_probability": 0.0,
    "xtc_threshold": 0.1,
    "mirostat_mode": 0,
    "mirostat_tau": 0.0,
    "mirostat_eta": 0.0,
}


def plan(module: ModuleType) -> list[Wrap]:
    missing = FIELDS.keys() - set(module.SamplingParams.__struct_fields__)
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
    cures=("dry", "xtc", "mirostat", "tfs", "top_n_sigma", "seed", "neighbours"),
    versions=">=0.23",
    modules=("aphrodite.sampling_params",),
    plan=plan,
)
