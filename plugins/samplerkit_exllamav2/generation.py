"""One request: its chains, and the engine's settings that carry them to the sampler."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

from samplerkit import Chain, Settings
from samplerkit.engine import Capabilities, Native, Plan, Request, Vocabulary, admit
from samplerkit.engine.scheduler import Watch
from samplerkit_exllamav2 import own_settings
from samplerkit_exllamav2.rewinding import Rewinding
from samplerkit_patches.exllamav2.shared.tokens import special_ids
from samplerkit_patches.exllamav2.shared.translation import GREEDY_BELOW

GENERATION = "_samplerkit_generation"
# The engine's cuts are not the chain's, and its penalties count the prompt.
NATIVE = Native(after=("temperature",), limits={"temperature": (GREEDY_BELOW, 1e6)})


class Reply(NamedTuple):
    """What a generator knows of a reply as it starts it."""

    end_ids: Iterable[int]
    max_tokens: int | None = None
    has_stop_strings: bool = False
    has_filters: bool = False
    # The older generators show their prompt only at the first token, and cannot rewind for us.
    prompt: Sequence[int] | None = None
    can_rewind: bool = False


class Generation:
    def __init__(self, plan: Plan, reply: Reply) -> None:
        self.plan, self.chains = plan, list[Chain]()
        self._reply = reply._replace(end_ids=tuple(reply.end_ids))
        plan.start(0, self._reply.end_ids)  # Builds the tables now, and not in the engine's step.
        self.rewinding = None
        if rules := plan.watch_rules(self._reply.end_ids):
            self.rewinding = Rewinding(Watch(rules, reply.prompt or (), reply.max_tokens))

    def start(self, rows: int, length: int, random: float) -> None:
        """At the first token: only then do the older generators show their batch and prompt.

        Without a seed of ours the chain follows the engine's, through its first random number.
        """
        reply, seed = self._reply, self.plan.settings.seed
        seed = Random(random).getrandbits(62) if seed is None else seed
        length = length if reply.prompt is None else len(reply.prompt)
        for row in range(rows):
            chain = self.plan.start(length, reply.end_ids, seed + row, reply.max_tokens)
            self.chains.append(chain.without_masking() if self.rewinding else chain)


def with_chain(own: Any, ours: Settings, tokenizer: Any, reply: Reply) -> Any:
    """A copy of the engine's settings with its samplers off. Bias, CFG, skew and hooks stay."""
    fields = own_settings.translate(own, ours)
    engine = Capabilities(
        native=NATIVE,
        own_fields=fields,
        tokenizer=_vocabulary(tokenizer),
        rewinds=reply.can_rewind,
        knows_max_tokens=reply.max_tokens is not None,
    )
    facts = Request(
        extra=ours, has_grammar=reply.has_filters, has_stop_strings=reply.has_stop_strings
    )
    plan = admit(fields, {}, engine, facts)
    copy = own.clone()
    if plan.engine:
        vars(copy).update(own_settings.OFF, temperature=plan.engine["temperature"])
    setattr(copy, GENERATION, Generation(plan, reply))
    return copy


@lru_cache(maxsize=8)
def _vocabulary(tokenizer: Any) -> Vocabulary:
    texts = tokenizer.get_id_to_piece_list(include_special_tokens=True)
    model = tokenizer.tokenizer_model

    def piece(token: int) -> str | None:
        return str(model.id_to_piece(token)) if token < model.vocab_size() else None

    return Vocabulary(texts, special_ids(tokenizer), tokenizer.encode_unspecial, piece)
