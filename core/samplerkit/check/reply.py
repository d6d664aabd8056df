"""What the probes need from a completion, in the shapes that servers give it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Position:
    token: str
    logprobs: dict[str, float]  # Of the best candidates, by their text.

    @property
    def gaps(self) -> dict[str, float]:
        """By how much the chosen token leads each other candidate, in logits."""
        if self.token not in self.logprobs:
            return {}
        own = self.logprobs[self.token]
        return {text: own - other for text, other in self.logprobs.items() if text != self.token}

    @property
    def lead(self) -> float:
        return min(self.gaps.values(), default=0.0)


@dataclass(frozen=True)
class Reply:
    text: str
    positions: tuple[Position, ...]  # Empty unless there are logprobs, and they spell the text.
    has_prompt_logprobs: bool
    finish_reason: str | None = None


def read_reply(content: Any) -> Reply:
    choice = content["choices"][0]
    if "message" in choice:
        message = choice["message"]
        thought = message.get("reasoning_content") or message.get("reasoning")
        text = (thought or "") + (message.get("content") or "")
    else:
        text = choice["text"]
    if not isinstance(text, str):
        raise TypeError("the text is not a string")
    try:
        positions = read_positions(choice["logprobs"])
    except (ValueError, LookupError, TypeError, AttributeError):
        positions = ()
    spelled = "".join(position.token for position in positions) == text
    has_prompt_logprobs = bool(choice.get("prompt_logprobs"))
    return Reply(
        text, positions if spelled else (), has_prompt_logprobs, choice.get("finish_reason")
    )


def read_positions(logprobs: Any) -> tuple[Position, ...]:
    if "content" in logprobs:  # The chat shape, which llama-server gives for completions too.
        tokens = [entry["token"] for entry in logprobs["content"]]
        candidates = [
            [(other["token"], other["logprob"]) for other in entry["top_logprobs"]]
            for entry in logprobs["content"]
        ]
    else:
        tokens = logprobs["tokens"]
        candidates = [best.items() for best in logprobs["top_logprobs"]]
    return tuple(
        Position(str(token), {str(text): float(logprob) for text, logprob in pairs})
        for token, pairs in zip(tokens, candidates, strict=True)
    )
