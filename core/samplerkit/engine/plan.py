"""What admission has decided for one request."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from samplerkit.engine.capabilities import Capabilities
from samplerkit.runtime.chain import Chain
from samplerkit.settings import Settings
from samplerkit.steps import active_steps
from samplerkit.steps.builtin.loop_guard import STEP as GUARD
from samplerkit.steps.builtin.temperature import is_greedy
from samplerkit.text.token_set import LARGEST_VOCABULARY
from samplerkit.text.vocabulary import Tokens, Vocabulary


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

    @property
    def chain_samples(self) -> bool:
        """Whether the chain is more than the loop guard."""
        return self.chain is not None and any(step.on_logits for step in active_steps(self.chain))

    def fields(self) -> dict[str, Any]:
        """As JSON, for admission elsewhere. There a guard that was turned off must stay off."""
        off = {"loop_guard": False} if "loop_guard" in self.settings.model_fields_set else {}
        return off | self.settings.model_dump(mode="json", exclude_defaults=True)

    def guard_table(self, end_ids: Iterable[int] = ()) -> bytes | None:
        """For the `LoopGuard` of an engine that `runs_guard`."""
        engine = self.capabilities
        if not (engine.runs_guard and self.settings.loop_guard):
            return None
        vocabulary = None if engine.tokenizer is None else Vocabulary.of(engine.tokenizer)
        tokens = Tokens(
            vocabulary, tuple(sorted(end_ids)), thinking_markers=engine.thinking_markers
        )
        return GUARD.make_table(self.settings, tokens).tobytes()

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
