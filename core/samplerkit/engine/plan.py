"""What admission has decided for one request."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from samplerkit.backends.randomness import private_seed
from samplerkit.engine.capabilities import Capabilities
from samplerkit.runtime.chain import Chain
from samplerkit.settings import Settings
from samplerkit.steps import active_steps
from samplerkit.steps.builtin.loop_guard import STEP as GUARD
from samplerkit.steps.builtin.temperature import is_greedy
from samplerkit.text.token_set import LARGEST_VOCABULARY
from samplerkit.text.vocabulary import Tokens, Vocabulary


@dataclass(frozen=True, kw_only=True)
class Plan:
    # All that the request gets, whoever applies it.
    settings: Settings
    # The values for the engine's own samplers, and its seed. Empty if the request stays as it is.
    engine: dict[str, Any]
    # What is left for a chain, if anything is.
    chain: Settings | None
    # Tokens for the engine to ban.
    bans: tuple[int, ...]
    # Budgets to set, and the most for those that the engine would choose. See `budget`.
    budgets: dict[str, int]
    ceilings: dict[str, int]
    # The named preset, the fields that the policy has overruled, and those without effect.
    preset: str | None
    forced: tuple[str, ...]
    ignored: tuple[str, ...]
    capabilities: Capabilities
    # By end ids. Each prompt of a request shares their tables.
    _chains: dict[frozenset[int], Chain] = field(default_factory=dict, init=False, compare=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(f"{name} has no effect with samplerkit" for name in self.ignored)

    def budget(self, name: str, engines: int | None) -> int | None:
        """`max_tokens` or `thinking_token_budget`, given what the engine would use."""
        if name in self.ceilings and (engines is None or engines > self.ceilings[name]):
            return self.ceilings[name]
        return self.budgets.get(name, engines)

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
        size = engine.vocab_size or LARGEST_VOCABULARY
        if not (engine.runs_guard and self.settings.loop_guard):
            return None
        vocabulary = None if engine.tokenizer is None else Vocabulary.of(engine.tokenizer)
        tokens = Tokens(vocabulary, tuple(sorted(end_ids)), size, engine.thinking_markers)
        return GUARD.make_table(self.settings, tokens).tobytes()

    def start(
        self, prompt_length: int = 0, end_ids: Iterable[int] = (), seed: int | None = None
    ) -> Chain:
        """A new chain, with `seed` in place of the request's."""
        ends, engine = frozenset(end_ids), self.capabilities
        if (first := self._chains.get(ends)) is None:
            size = engine.vocab_size or LARGEST_VOCABULARY
            first = Chain(self.chain or Settings(), engine.tokenizer, 0, ends, vocab_size=size)
            self._chains.clear()
            self._chains[ends] = first
        seed = self.settings.seed if seed is None else seed
        return first.fork(prompt_length, private_seed() if seed is None else seed)
