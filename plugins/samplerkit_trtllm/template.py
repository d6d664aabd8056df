"""What both processors are made of: plain data from which any rank can make a request's chain."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from samplerkit import Chain, Settings
from samplerkit.engine import Capabilities, Plan, admit
from samplerkit_patches import apply_unless_chosen
from samplerkit_trtllm.engine import unwrapped


class ChainTemplate:
    def __init__(self, plan: Plan, end_ids: Iterable[int | None]) -> None:
        self.end_ids = tuple(dict.fromkeys(end for end in end_ids if end is not None and end >= 0))
        self.seeded = plan.settings.seed is not None
        chain = plan.start(end_ids=self.end_ids)
        self._stateful, self._exported = chain.stateful, chain.export()
        # The engine's ban of end tokens comes after the cuts, and on 1.0 it makes no draw.
        self.min_tokens, self.draws = 0, False
        self.max_tokens: int | None = None
        # For a server, whose tool parser may make half a call valid.
        self.fails_within_a_call = False

    @staticmethod
    def of(
        settings: Settings | Mapping[str, Any], tokenizer: Any, end_ids: Iterable[int]
    ) -> "ChainTemplate":
        plan = admit(Settings.parse(settings), {}, Capabilities(tokenizer=unwrapped(tokenizer)))
        return ChainTemplate(plan, [getattr(tokenizer, "eos_token_id", None), *end_ids])

    def check(self, mode: Capabilities) -> None:
        """For a worker, which asks at each step and is the first to know the engine's mode."""
        if mode.no_chain or (mode.no_state and self._stateful):
            admit(self.chain(0, 0).settings, {}, mode)

    def chain(self, request_id: int, prompt_length: int, max_tokens: int | None = None) -> Chain:
        """Unseeded requests differ by their ids, on which all ranks agree."""
        lengths = {"prompt_length": prompt_length, "max_tokens": max_tokens or self.max_tokens}
        data = self._exported | lengths
        return Chain.restore(data, 0 if self.seeded else request_id)


@cache
def apply_patches() -> None:
    """Only once, so that a later `revert` holds."""
    apply_unless_chosen("trtllm")
