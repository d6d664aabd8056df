"""The `token_ids` that a patched engine passes: the usual list, with more about the step on it.

A processor may also have a method `check_mode(beams, speculation, overlap)`. It is called before
each forward pass, and what it raises fails that request alone.
"""

from dataclasses import dataclass
from typing import Any


class CutShort(Exception):
    """Raised by a processor: end this request before this step's token, as `length`."""


@dataclass(frozen=True)
class Step:
    prompt_length: int
    drafts: list[int]
    logits: Any  # [1 + drafts, vocab]: the row for the next token, then one after each draft.
    state: dict[Any, Any]  # For the processors' own use. It is freed with the request.
    forced_greedy: bool  # The request asks for sampling, but the engine will take the argmax.
    max_tokens: int  # The engine has cut it down to what the context has room for.


class TokenIds(list[list[int]]):
    """One complete history for each beam."""

    step: Step
