"""What a watcher can ask of an engine. Positions count generated tokens."""

from enum import Enum
from typing import Final, NamedTuple, TypeAlias

from samplerkit.reply.parts import Part

# The stop reason of a reply that the guard ends. vLLM's own detector gives the same.
LOOPED = "repetition_detected"


class GoOn(Enum):
    GO_ON = "go on"


class End(NamedTuple):
    """End the reply after `at` tokens, as cut short."""

    at: int
    cause: str
    part: Part
    # Whether the client is to get an error in place of the finish reason `length`.
    is_error: bool = False


class Write(NamedTuple):
    """Have these tokens follow the first `at`, in place of any that the model has drawn."""

    at: int
    tokens: tuple[int, ...]


class TakeBack(NamedTuple):
    """Keep the first `at` tokens, and draw the next one again without those in `banned`.

    With `masks`, the retries have run out: from here on the chain has to mask banned strings.
    """

    at: int
    banned: tuple[int, ...]
    masks: bool = False


GO_ON: Final = GoOn.GO_ON
Verdict: TypeAlias = GoOn | End | Write | TakeBack


class Event(NamedTuple):
    """Something that a watcher did, or in watch mode would have done, for logs and counters."""

    # "end", "close", "would_end", "would_close", "rewind" or "fallback".
    action: str
    # "loop_guard", "thinking_token_budget", "answer_tokens" or "banned_strings".
    cause: str
    at: int
    part: str = ""
    # The guard's: "quick" or "patient", and how many of the tokens before `at` repeat.
    rule: str = ""
    repeated: int = 0
