"""The engine's DRY counts n-grams in a trie that it keeps on `Settings`. The core's replaces it."""

from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import SAMPLER
from samplerkit_patches.structure import expect_parameters, expect_source


def plan(module: ModuleType) -> list[Wrap]:
    from samplerkit_patches.exllamav2._dry import wrapper_for

    sampler = module.ExLlamaV2Sampler
    expect_parameters(sampler.apply_dry, "settings", "tokenizer", "sequence_ids", "logits")
    expect_parameters(sampler.get_dry_default_sequence_breaker_tokens, "tokenizer")
    expect_source(sampler.apply_dry, "settings.ngram_trie", "logits.scatter_add_")
    # Runs before exllamav2.image-ids, and so bypasses it: the core's DRY handles image ids.
    return [Wrap(sampler, "apply_dry", wrapper_for(sampler), order=1)]


PATCH = Patch(
    name="exllamav2.dry",
    engine="exllamav2",
    symptom=(
        "DRY turns off in long loops, leaks between jobs and across rewinds, skips all batch rows "
        "but the first, miscounts, and raises for some values of dry_range."
    ),
    changes_output=True,
    cures=("dry",),
    versions=">=0.2.4",
    modules=(SAMPLER,),
    plan=plan,
)
