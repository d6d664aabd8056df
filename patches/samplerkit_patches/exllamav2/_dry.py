"""`apply_dry` with the core's DRY, which reads the history at each call and caches none of it."""

from functools import lru_cache
from typing import Any

from torch import Tensor

from samplerkit import Chain, Settings, apply
from samplerkit.engine.worker import warm_up
from samplerkit_patches.changes import Wrapper
from samplerkit_patches.exllamav2.shared import translation
from samplerkit_patches.exllamav2.shared.tokens import special_ids


def wrapper_for(sampler: Any) -> Wrapper:
    warm_up()  # While the engine is imported, so that no request waits for it.

    @lru_cache(maxsize=64)
    def chain_of(tokenizer: Any, breakers: frozenset[int] | None, **fields: Any) -> Chain:
        if breakers is None:
            breakers = sampler.get_dry_default_sequence_breaker_tokens(tokenizer)
        # DRY treats end ids as breakers, and their count has no limit, unlike `dry_breaker_ids`.
        return Chain(Settings(**fields), end_ids=special_ids(tokenizer).union(breakers))

    def apply_dry(settings: Any, tokenizer: Any, sequence_ids: Tensor, logits: Tensor) -> None:
        given = settings.dry_sequence_breakers
        breakers = None if given is None else frozenset(given)
        chain = chain_of(tokenizer, breakers, **translation.dry(settings))
        # With CFG there are two histories for one row, and DRY uses the first, the conditional one.
        rows = logits.shape[0]
        histories = sequence_ids.cpu().numpy()[:rows]
        apply(logits.select(1, 0), list(histories), [chain] * rows, inplace=True)

    return lambda wrapped, instance, args, kwargs: apply_dry(*args, **kwargs)
