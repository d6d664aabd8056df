"""One request: its chains, and the engine's settings that carry them to the sampler."""

from collections.abc import Iterable
from functools import lru_cache
from random import Random
from typing import Any

from samplerkit import Chain, Settings
from samplerkit.engine import Capabilities, Native, Plan, Request, Vocabulary, admit
from samplerkit_exllamav2 import own_settings
from samplerkit_patches.exllamav2.shared.tokens import special_ids
from samplerkit_patches.exllamav2.shared.translation import GREEDY_BELOW

GENERATION = "_samplerkit_generation"
# The engine's cuts are not the chain's, and its penalties count the prompt.
NATIVE = Native(after=("temperature",), limits={"temperature": (GREEDY_BELOW, 1e6)})


class Generation:
    def __init__(self, plan: Plan, end_ids: Iterable[int], prompt_length: int | None) -> None:
        self.plan, self.chains = plan, list[Chain]()
        self._end_ids, self._prompt_length = tuple(end_ids), prompt_length
        plan.start(0, self._end_ids)  # Builds the tables now, and not in the engine's step.

    def start(self, rows: int, length: int, random: float) -> None:
        """At the first token: only then do the older generators show their batch and prompt.

        Without a seed of ours the chain follows the engine's, through its first random number.
        """
        seed = self.plan.settings.seed
        seed = Random(random).getrandbits(62) if seed is None else seed
        length = length if self._prompt_length is None else self._prompt_length
        self.chains = [self.plan.start(length, self._end_ids, seed + row) for row in range(rows)]


def with_chain(
    own: Any, ours: Settings, tokenizer: Any, ends: Iterable[int], prompt_length: int | None = None
) -> Any:
    """A copy of the engine's settings with its samplers off. Bias, CFG, skew and hooks stay."""
    fields = own_settings.translate(own, ours)
    engine = Capabilities(native=NATIVE, own_fields=fields, tokenizer=_vocabulary(tokenizer))
    plan = admit(fields, {}, engine, Request(extra=ours))
    copy = own.clone()
    if plan.engine:
        vars(copy).update(own_settings.OFF, temperature=plan.engine["temperature"])
    setattr(copy, GENERATION, Generation(plan, ends, prompt_length))
    return copy


@lru_cache(maxsize=8)
def _vocabulary(tokenizer: Any) -> Vocabulary:
    texts = tokenizer.get_id_to_piece_list(include_special_tokens=True)
    model = tokenizer.tokenizer_model

    def piece(token: int) -> str | None:
        return str(model.id_to_piece(token)) if token < model.vocab_size() else None

    return Vocabulary(texts, special_ids(tokenizer), tokenizer.encode_unspecial, piece)
