"""All that the suite knows about an engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    # Canonical names. Send temperature, top_k, seed and the like as the engine's users would, and
    # leave what is absent neutral. An engine that refuses temperature 0 gets a tiny one.
    settings: dict
    # Exactly this many tokens. An end token neither stops the request nor is masked.
    length: int
    # If set, the engine's own mask (allowed ids, a filter, a grammar) leaves only these tokens.
    allowed: tuple[int, ...] | None = None
    # Positions of the prompt that reach the engine as no token: prompt embeddings, or image ids.
    # The model must still be fed the embeddings of the tokens that `prompt` has there.
    embedded: range = range(0)

    def prompt_with(self, foreign_id):
        """The prompt, with `foreign_id(token)` in place of each embedded token."""
        return [foreign_id(t) if at in self.embedded else t for at, t in enumerate(self.prompt)]


@dataclass(frozen=True)
class Adapter:
    # Runs up to 4 requests through the plugin, in one batch if the engine can, and returns the new
    # tokens of each. If the engine refuses a request, the error comes out of this call.
    generate: Callable[[list[Request]], list[list[int]]]
    # The same weights in transformers, in float32 or better.
    model: Any
    # A Hugging Face tokenizer, if the plugin has one.
    tokenizer: Any = None
    # The engine's end ids, where the tokenizer does not flag them as special.
    end_ids: tuple[int, ...] = ()
    # False if a prompt is either all tokens or all embeddings.
    embeds_part_of_a_prompt: bool = True
    # False if the engine's own draw takes no seed for each request. The steps' draws still do.
    seeds_its_draw: bool = True
    # What a refusal raises.
    refusal: type[Exception] | tuple[type[Exception], ...] = ValueError
