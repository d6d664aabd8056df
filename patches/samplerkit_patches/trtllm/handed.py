"""What a patched engine hands to processors. To any that knows no better, it is the usual list.

A processor may also have a method `check_mode(beams, speculation, overlap)`. It is called before
each forward pass, and what it raises fails that request alone.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Step:
    prompt_length: int
    drafts: list[int]
    logits: Any  # [1 + drafts, vocab]: the row for the next token, then one after each draft.
    state: dict[Any, Any]  # For the processors' own use. It is freed with the request.


class TokenIds(list[list[int]]):
    """One complete history for each beam."""

    step: Step
