"""What admission has decided for one request."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.division import divide, plugin_draws
from samplerkit.engine.request import Request
from samplerkit.errors import SettingsWarning
from samplerkit.reply.markers import Markers
from samplerkit.reply.rules import Abilities, watch_rules
from samplerkit.reply.settings import GUARD, THINKING_BUDGET
from samplerkit.reply.watch import WatchRules
from samplerkit.runtime.chain import Chain, needed_end_ids
from samplerkit.runtime.fitting import tokens_of, vocabulary_for
from samplerkit.runtime.recipe import Recipe
from samplerkit.settings import Settings
from samplerkit.steps import active_steps
from samplerkit.steps.builtin.temperature import is_greedy
from samplerkit.text.parcels import Parcel
from samplerkit.text.token_set import LARGEST_VOCABULARY
from samplerkit.text.vocabulary import Tokens

# A client chooses its own end ids, and a plan may serve many requests.
_MOST_KEPT = 8
_NO_PHRASES = {"banned_strings": ()}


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
    # Budgets to set or clear, and the most for those that the engine would choose. See `budget`.
    budgets: dict[str, int | None]
    ceilings: dict[str, int]
    # The named preset, the fields that the policy has overruled, and those without effect.
    preset: str | None
    forced: tuple[str, ...]
    ignored: tuple[str, ...]
    # The settings for thoughts and tool calls that this model or engine has no use for.
    idle: tuple[str, ...]
    markers: Markers
    has_grammar: bool
    capabilities: Capabilities
    # By end ids. Each prompt of a request shares them.
    _recipes: dict[frozenset[int], Recipe] = field(default_factory=dict, init=False, compare=False)
    _rules: dict[frozenset[int], WatchRules | None] = field(
        default_factory=dict, init=False, compare=False
    )
    _parcels: dict[frozenset[int], Parcel] = field(default_factory=dict, init=False, compare=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(f"{name} has no effect with samplerkit" for name in self.ignored)

    def warn(self) -> None:
        for note in self.warnings:
            warnings.warn(note, SettingsWarning, stacklevel=3)

    def budget(self, name: str, engines: int | None) -> int | None:
        """`max_tokens` or `thinking_token_budget`, given what the engine would use."""
        if name in self.ceilings and (engines is None or engines > self.ceilings[name]):
            return self.ceilings[name]
        return self.budgets.get(name, engines)

    @property
    def is_greedy(self) -> bool:
        return all(map(is_greedy, self.settings.by_part()))

    @property
    def chain_samples(self) -> bool:
        """Whether the chain has any step, and is not there only for the reply as a whole."""
        return self.chain is not None and any(map(active_steps, self.chain.by_part()))

    @property
    def draws(self) -> bool:
        """Whether the plugin is to draw each token from the seed, after the chain."""
        return bool(self.engine) and plugin_draws(self.settings, self.capabilities)

    @property
    def rewinds(self) -> bool:
        """Whether banned strings are taken back, and masked only once the retries have run out."""
        engine = self.capabilities
        can = engine.rewinds and not (self.has_grammar or engine.no_writing or engine.no_guard)
        return can and bool(self.settings.banned_strings)

    def with_embeddings(self) -> "Plan":
        """For a request whose prompt turns out to hold embeddings."""
        if not self.chain_samples:
            return self
        request = Request(has_embeddings=True)
        chain, engine = divide(self.settings, True, self.markers, self.capabilities, request)
        return replace(self, chain=chain, engine=engine)

    def fields(self) -> dict[str, Any]:
        """As JSON, for admission elsewhere. There a step that was turned off must stay off."""
        fields = self.settings.model_dump(mode="json", exclude_unset=True)
        if self.bans:
            fields["custom_token_bans"] = list(self.bans)
        return fields

    def watch_rules(self, end_ids: Iterable[int] = ()) -> WatchRules | None:
        """For the engine's own `Watch`. None if that would have nothing to do."""
        if not (self.capabilities.runs_guard or self.rewinds):
            return None
        ends = frozenset(end_ids)
        try:
            return self._rules[ends]
        except KeyError:
            _make_room(self._rules)
            rules = self._rules[ends] = self._new_rules(ends)
            return rules

    def watch_parcel(self, end_ids: Iterable[int]) -> Parcel | None:
        """Those rules, exported for another process."""
        ends = frozenset(end_ids)
        if (rules := self.watch_rules(ends)) is None:
            return None
        if (parcel := self._parcels.get(ends)) is None:
            _make_room(self._parcels)
            parcel = self._parcels[ends] = rules.export()
        return parcel

    def check_closings(self) -> None:
        """Refuses a message or marker that cannot close a thought, before a stream has begun."""
        if GUARD.is_active(self.settings) or THINKING_BUDGET.is_active(self.settings):
            self._new_rules((), builds_phrases=False)

    def start(
        self,
        prompt_length: int = 0,
        end_ids: Iterable[int] = (),
        seed: int | None = None,
        max_tokens: int | None = None,
    ) -> Chain:
        """A new chain, with `seed` in place of the request's."""
        ends = frozenset(end_ids)
        if (recipe := self._recipes.get(ends)) is None:
            settings = self.chain or Settings()
            tokens = self._tokens(needed_end_ids(settings, self.capabilities.tokenizer, ends))
            _make_room(self._recipes)
            recipe = Recipe.of(settings, tokens, self.markers, self.has_grammar)
            self._recipes[ends] = recipe
        seed = self.settings.seed if seed is None else seed
        return Chain.of(recipe, seed, prompt_length, max_tokens)

    def _new_rules(self, end_ids: Iterable[int], builds_phrases: bool = True) -> WatchRules | None:
        engine = self.capabilities
        can = Abilities(not engine.no_writing, self.rewinds, engine.defers_stops)
        settings = self.settings if builds_phrases else self.settings.model_copy(update=_NO_PHRASES)
        rules = watch_rules(settings, self._tokens(end_ids), self.markers, self.has_grammar, can)
        # Where the chain runs the guard and the budget, the engine has only to rewind.
        return rules if engine.runs_guard else rules and rules._replace(guard=None, budget=None)

    def _tokens(self, end_ids: Iterable[int]) -> Tokens:
        engine = self.capabilities
        vocabulary = vocabulary_for(self.settings, engine.tokenizer)
        return tokens_of(vocabulary, self.markers, end_ids, engine.vocab_size or LARGEST_VOCABULARY)


def _make_room(kept: dict[Any, Any]) -> None:
    if len(kept) >= _MOST_KEPT:
        kept.clear()
