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

    # Each names the mode, if any, that rules something out: every step, steps with state,
    # steps that mask tokens, and the loop guard.
    no_chain: str | None = None
    no_state: str | None = None
    no_masks: str | None = None
    no_guard: str | None = None

    # Whether it follows replies with a `LoopGuard` itself, so that a chain need not.
    runs_guard: bool = False
    # The tokens that open and close a thinking block, if it has been told of them.
    thinking_markers: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())

    # A Hugging Face tokenizer or a `Vocabulary`.
    tokenizer: Any = None
    vocab_size: int | None = None
    eos_id: int | None = None
    largest_seed: int = 2**64
    # Which of `max_tokens` and `thinking_token_budget` a policy can set.
    budgets: Collection[str] = ()
    # How many tokens it can ban for a request.
    most_bans: int = 0
