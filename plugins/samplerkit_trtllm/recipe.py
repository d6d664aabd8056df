"""What both processors are made of: plain data from which any rank can make a request's chain."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from samplerkit import Chain, Settings
from samplerkit_patches.environment import apply_unless_chosen


class Recipe:
    def __init__(
        self, settings: Settings | Mapping[str, Any], tokenizer: Any, end_ids: Iterable[int]
    ) -> None:
        if type(tokenizer).__module__.partition(".")[0] == "tensorrt_llm":
            tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # The engine's own wrapper.
        known = [getattr(tokenizer, "eos_token_id", None), *end_ids]
        self.end_ids = tuple(dict.fromkeys(end for end in known if end is not None and end >= 0))
        chain = Chain(settings, tokenizer, end_ids=self.end_ids)
        self.stateful, self.seeded = chain.stateful, chain.settings.seed is not None
        self._exported = chain.export()
        self.min_tokens = 0

    def chain(self, request_id: int, prompt_length: int) -> Chain:
        """Unseeded requests differ by their ids, on which all ranks agree."""
        data = self._exported | {"prompt_length": prompt_length}
        return Chain.restore(data, seed_offset=0 if self.seeded else request_id)


@cache
def apply_patches() -> None:
    """Only once, so that a later `revert` holds."""
    apply_unless_chosen("trtllm")
