"""Prompts that suit the model behind the engine."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

LOOPING_TEXT = "I like trains. I like trains. I like trains."
LOOP_TOKENS = 8


def repeats(history: list[int], start: int, match: int = 4) -> list[bool]:
    """For each token from `start` on, whether it and the `match` before it had occurred before."""
    grams = [tuple(history[max(at - match, 0) : at + 1]) for at in range(len(history))]
    return [grams[at] in grams[:at] for at in range(start, len(history))]


def open_prompt(tokenizer: Any) -> list[int]:
    """A prompt with many ways on."""
    if tokenizer is None:
        return [11, 7, 23, 5, 19]
    return list(tokenizer.encode("Once upon a time, a very", add_special_tokens=False))


def looping_prompt(logits: Callable[[list[int]], Tensor], tokenizer: Any) -> list[int]:
    """A prompt whose greedy continuation only repeats it."""

    def continued(text: list[int], length: int) -> list[int]:
        for _ in range(length):
            text = [*text, int(logits(text)[-1].argmax())]
        return text

    if tokenizer is not None:
        prompt = list(tokenizer.encode(LOOPING_TEXT, add_special_tokens=False))
        if all(repeats(continued(prompt, LOOP_TOKENS), len(prompt))):
            return prompt
    # A random model knows no text, but falls into a loop of its own.
    for first in range(1, 30):
        text = continued([first, first + 1, first + 2], 48)
        flags = repeats(text, 0)
        for cut in range(8, len(text) - LOOP_TOKENS):
            if all(flags[cut - 2 : cut + LOOP_TOKENS]):
                return text[:cut]
    raise ValueError("logits: found no prompt on which this model loops; use a smaller model")
