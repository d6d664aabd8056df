"""A sampler that works on /v1/completions must work on the server's other routes too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from samplerkit.check.bench import Bench
from samplerkit.check.client import Busy, Failed, Fields, RequestError
from samplerkit.check.report import Finding, Undecided, Verdict

TOKENS = 6
# No token of the prompt may come again.
BAN = {"no_repeat_ngram_size": 1}


def _ask(prompt: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}]


def _texts(content: Any) -> str:
    """All the text in a reply, whichever of these routes gave it."""
    if isinstance(content, list):
        return "".join(map(_texts, content))
    if isinstance(content, dict):
        keys = ("choices", "message", "output", "content", "reasoning", "thinking", "text")
        return "".join(_texts(content.get(key)) for key in keys)
    return content if isinstance(content, str) else ""


@dataclass(frozen=True)
class Route:
    path: str
    body: Callable[[str], Fields]

    def __call__(self, bench: Bench) -> Finding:
        bench.require("no_repeat_ngram")
        prompt = bench.loop.prompt
        body = {"model": bench.server.model, "temperature": 0, **self.body(prompt)}

        def text(fields: Fields) -> str:
            return _texts(bench.server.client.post(self.path, {**body, **fields}))

        try:
            plain = text(dict.fromkeys(BAN, 0))
        except RequestError as refusal:
            raise Undecided(f"a plain request got {refusal}") from None
        # With a space before it, a word of the prompt is the same token as there.
        if not any(f" {word}" in plain for word in prompt.split()[1:]):
            raise Undecided(f"the reply {plain!r} repeats nothing of the prompt")
        try:
            banned = text(BAN)
        except (Failed, Busy) as error:
            raise Undecided(f"got {error}") from None
        if banned != plain:
            return Finding(Verdict.WORKS, f"no_repeat_ngram_size=1 made {plain!r} into {banned!r}")
        return Finding(Verdict.IGNORED, f"no_repeat_ngram_size=1 left {plain!r} as it was")


ROUTES = (
    Route("/v1/responses", lambda text: {"input": text, "max_output_tokens": TOKENS}),
    Route("/v1/messages", lambda text: {"messages": _ask(text), "max_tokens": TOKENS}),
    Route(
        "/v1/chat/completions/batch", lambda text: {"messages": [_ask(text)], "max_tokens": TOKENS}
    ),
    Route("/invocations", lambda text: {"prompt": text, "max_tokens": TOKENS}),
)
