"""An engine, described as data."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from samplerkit.engine.native import Native


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    # The steps that it runs itself beside a chain; and, if those are more, without one.
    native: Native = Native()  # noqa: RUF009
    native_alone: Native | None = None
    # Request fields that it handles rightly by itself. Alone, they leave a request untouched.
    own_fields: Collection[str] = ()
    # Samplers that it has and samplerkit lacks, so that they get no warning.
    own_samplers: Collection[str] = ()
    # Whether its seeded draw can be relied on. If not, the plugin draws where `Plan.draws` says so.
    keeps_seeds: bool = True

    # Each names the mode, if any, that rules something out: every step, steps with state,
    # steps that mask tokens, all watchers, and writing into a reply.
    no_chain: str | None = None
    no_state: str | None = None
    no_masks: str | None = None
    no_guard: str | None = None
    no_writing: str | None = None

    # Whether it follows replies with a `Watch` itself, so that a chain need not.
    runs_guard: bool = False
    # Whether it can then also take tokens back.
    rewinds: bool = False
    # Whether it can end one request with an error, and let stop strings wait for the answer.
    fails_alone: bool = False
    defers_stops: bool = False
    # Whether it tells the chain, or its `Watch`, the most tokens that the reply can have.
    knows_max_tokens: bool = False
    # The names of its reasoning parser and its tool parser, which tell the model's markers.
    parsers: tuple[str | None, str | None] = (None, None)
    # The tokens that open and close a thought, if it has been told of them.
    thinking_markers: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())

    # A Hugging Face tokenizer or a `Vocabulary`.
    tokenizer: Any = None
    vocab_size: int | None = None
    eos_id: int | None = None
    largest_seed: int = 2**64
    # Which of `max_tokens` and `thinking_token_budget` it has itself, and a plan can set.
    budgets: Collection[str] = ()
    # How many tokens it can ban for a request.
    most_bans: int = 0
