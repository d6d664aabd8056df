"""What admission has decided for one request."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from samplerkit.engine.capabilities import Capabilities
from samplerkit.runtime.chain import Chain
from samplerkit.settings import Settings
from samplerkit.steps.builtin.temperature import is_greedy
from samplerkit.text.token_set import LARGEST_VOCABULARY


@dataclass(frozen=True)
class Plan:
    # All that the request gets, whoever applies it.
    settings: Settings
    # The values for the engine's own samplers, and its seed. Empty if the request stays as it is.
    engine: dict[str, Any]
    # What is left for a chain, if anything is.
    chain: Settings | None
    # Tokens for the engine to ban.
    bans: tuple[int, ...]
    warnings: tuple[str, ...]
    capabilities: Capabilities

    @property
    def is_greedy(self) -> bool:
        return is_greedy(self.settings)

    def start(
        self, prompt_length: int = 0, end_ids: Iterable[int] = (), seed: int | None = None
    ) -> Chain:
        """A new chain, with `seed` in place of the request's."""
        settings = self.chain or Settings(seed=self.settings.seed)
        if seed is not None:
            settings = settings.model_copy(update={"seed": seed})
        engine = self.capabilities
        size = engine.vocab_size or LARGEST_VOCABULARY
        return Chain(settings, engine.tokenizer, prompt_length, end_ids, vocab_size=size)
