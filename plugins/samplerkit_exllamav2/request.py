"""One request: its chains, and the engine's settings that carry them to the sampler."""

from collections.abc import Iterable
from functools import lru_cache
from random import Random
from typing import Any

from samplerkit import Chain, Settings
from samplerkit.handover import Native, divide
from samplerkit.serving import Layer, resolve
from samplerkit.vocabulary import Vocabulary
from samplerkit_exllamav2 import own_settings
from samplerkit_patches.exllamav2._fields import GREEDY_BELOW
from samplerkit_patches.exllamav2._tokens import special_ids

REQUEST = "_samplerkit_request"
# The engine's cuts are not the chain's, and its penalties count the prompt.
NATIVE = Native(after=("temperature",), limits={"temperature": (GREEDY_BELOW, 1e6)})


class Request:
    def __init__(
        self, settings: Settings, tokenizer: Any, end_ids: Iterable[int], prompt_length: int | None
    ) -> None:
        self.settings = settings
        self._vocabulary = _vocabulary(tokenizer)
        self._end_ids = tuple(end_ids)
        self._prompt_length = prompt_length
        self._chains: list[Chain] = []
        # Whatever is refused, or slow to build, is so now and not in the engine's step.
        self._chain(seed=0, prompt_length=0)

    def chains(self, rows: int, length: int, random: float) -> list[Chain]:
        """Made at the first token: only then do the older generators show their batch and prompt.

        Without a seed of ours the chain follows the engine's, through its first random number.
        """
        if not self._chains:
            seed = self.settings.seed
            seed = Random(random).getrandbits(62) if seed is None else seed
            prompt_length = length if self._prompt_length is None else self._prompt_length
            self._chains = [self._chain(seed + row, prompt_length) for row in range(rows)]
        return self._chains

    def _chain(self, seed: int, prompt_length: int) -> Chain:
        settings = self.settings.model_copy(update={"seed": seed})
        return Chain(settings, self._vocabulary, prompt_length, self._end_ids)


def admit(
    own: Any, layer: Layer, tokenizer: Any, end_ids: Iterable[int], prompt_length: int | None = None
) -> Any:
    """A copy of the engine's settings with its samplers off. Bias, CFG, skew and hooks stay."""
    settings = resolve(own_settings.translate(own, layer), layer)
    division = divide(settings, NATIVE)
    chained = division.chain or Settings(seed=settings.seed)
    copy = own.clone()
    vars(copy).update(own_settings.OFF, temperature=division.engine["temperature"])
    setattr(copy, REQUEST, Request(chained, tokenizer, end_ids, prompt_length))
    return copy


@lru_cache(maxsize=8)
def _vocabulary(tokenizer: Any) -> Vocabulary:
    texts = tokenizer.get_id_to_piece_list(include_special_tokens=True)
    return Vocabulary(texts, special_ids(tokenizer), tokenizer.encode_unspecial)
