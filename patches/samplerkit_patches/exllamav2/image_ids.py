"""Image tokens have ids from 1,000,000,000, which the engine's DRY uses as indices."""

from types import ModuleType
from typing import Any

import wrapt

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import ISSUES, SAMPLER
from samplerkit_patches.structure import expect_parameters, expect_source


class _Breakers:
    def __init__(self, listed: Any, vocab_size: int) -> None:
        self.listed, self.vocab_size = listed, vocab_size

    def __contains__(self, token: int) -> bool:
        return token in self.listed or not 0 <= token < self.vocab_size


class _SettingsWithBreakers(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Replaces the breakers only. A copy would lose the trie that the engine keeps on settings."""

    _self_breakers: _Breakers

    @property
    def dry_sequence_breakers(self) -> _Breakers:
        return self._self_breakers


def plan(module: ModuleType) -> list[Wrap]:
    sampler = module.ExLlamaV2Sampler
    expect_parameters(sampler.apply_dry, "settings", "tokenizer", "sequence_ids", "logits")
    expect_source(sampler.apply_dry, "t in settings.dry_sequence_breakers")

    def apply_dry(stock: Any, settings: Any, tokenizer: Any, sequence_ids: Any, logits: Any) -> Any:
        listed = settings.dry_sequence_breakers
        if listed is None:
            listed = sampler.get_dry_default_sequence_breaker_tokens(tokenizer)
        view = _SettingsWithBreakers(settings)
        view._self_breakers = _Breakers(listed, logits.shape[-1])
        return stock(view, tokenizer, sequence_ids, logits)

    return [Wrap(sampler, "apply_dry", lambda stock, _, args, kw: apply_dry(stock, *args, **kw))]


PATCH = Patch(
    name="exllamav2.image-ids",
    engine="exllamav2",
    symptom='DRY with an image raises "index 1000000000 is out of bounds".',
    changes_output=False,
    versions="==0.2.4",
    upstream=f"{ISSUES}/680",
    modules=(SAMPLER,),
    plan=plan,
)
