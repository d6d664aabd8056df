"""All that the checks know about an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Job:
    """One request for the engine under test to run."""

    prompt: list[int]
    # Canonical names. Send temperature, top_k, seed and the like as the engine's users would, and
    # leave what is absent neutral. An engine that refuses temperature 0 gets a tiny one.
    settings: dict[str, Any]
    # Exactly this many tokens. An end token neither stops the request nor is masked.
    length: int
    # If set, the engine's own mask (allowed ids, a filter, a grammar) leaves only these tokens.
    allowed: tuple[int, ...] | None = None
    # Positions of the prompt that reach the engine as no token: prompt embeddings, or image ids.
    # The model must still be fed the embeddings of the tokens that `prompt` has there.
    embedded: range = range(0)

    def prompt_with(self, foreign_id: Callable[[int], int]) -> list[int]:
        """The prompt, with `foreign_id(token)` in place of each embedded token."""
        return [foreign_id(t) if at in self.embedded else t for at, t in enumerate(self.prompt)]


Generate = Callable[[list[Job]], Sequence[Sequence[int]]]
Logits = Callable[[list[int]], Any]
Embeddings = Literal["anywhere", "whole prompt", "none"]
Refusal = type[Exception] | tuple[type[Exception], ...]


@dataclass(frozen=True)
class Adapter:
    """The arguments of `check_engine`, which describes them."""

    generate: Generate
    logits: Logits
    tokenizer: Any = None
    end_ids: tuple[int, ...] = ()
    embeddings: Embeddings = "anywhere"
    seeds_its_draw: bool = True
    refusal: Refusal = ValueError
