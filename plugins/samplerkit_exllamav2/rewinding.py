"""Banned strings in a job: samplerkit finds them, and the engine's own rewinding takes them back.

The engine's search for them would give other results. It knows no words, goes back to the first
token that looked like a start, and lets a string through at the reply's last token.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from exllamav2.generator import dynamic

from samplerkit import Chain
from samplerkit.engine.scheduler import TakeBack, Watch
from samplerkit_patches import source_of

# What a job has taken and not yet handed out, because of a stop string or a split character.
_HELD = ("held_tokens", "held_probs", "held_k_tokens", "held_k_probs", "held_logits")


def can_rewind(job: Any, generator: Any) -> bool:
    """The engine keeps one checkpoint, and after a rewind it would miscount rejected drafts."""
    has_drafts = generator.draft_model or generator.use_ngram_draft
    return _knows_the_engine() and not (job.banned_strings or has_drafts)


@cache
def _knows_the_engine() -> bool:
    source = source_of(dynamic.ExLlamaV2DynamicJob.receive_sample)
    return all(part in source for part in ("offset = self.checkpoint['offset']", *_HELD))


class Rewinding:
    """Stands between one job's `receive_sample` and its results."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._tokens = watch, list[int]()
        # By position, for each token that may yet be taken back: the job's output before it came,
        # and the results that it led to.
        self._before: dict[int, dict[str, Any]] = {}
        self._results: dict[int, list[Any]] = {}

    def receive(self, job: Any, chain: Chain, stock: Callable[..., Any], *args: Any) -> Any:
        logits, token, top_tokens, top_probs, prob, filter_ends, results, *rest = args
        if job.new_tokens < 0:
            return stock(*args)  # A healed token is part of the prompt.

        def give(token: torch.Tensor, results: list[Any]) -> Any:
            return stock(logits, token, top_tokens, top_probs, prob, filter_ends, results, *rest)

        position = len(self._tokens)
        self._before[position] = _output_of(job)
        self._tokens.append(int(token))
        is_last = int(token) in job.stop_tokens or position + 1 >= job.max_new_tokens
        if isinstance(verdict := self._watch.look(self._tokens, is_last), TakeBack):
            _rewind(job, position - verdict.at, give)
            vars(job).update(self._before[verdict.at])
            del self._tokens[verdict.at :]
            self._results = {at: it for at, it in self._results.items() if at < verdict.at}
            chain.take_back(verdict)
            ends, released = False, min(self._watch.released, verdict.at)
        else:
            ends, token = give(token, self._results.setdefault(position, []))
            released = position + 1 if ends else self._watch.released
        for at in [at for at in self._results if at < released]:
            results += self._results.pop(at)
            del self._before[at]
        # With a checkpoint, the engine shares no page that has these tokens with other jobs.
        job.checkpoint = {"offset": len(self._results)} if self._results else None
        return ends, token


def _output_of(job: Any) -> dict[str, Any]:
    texts = {"held_text": job.held_text, "full_completion": job.full_completion}
    return texts | {name: getattr(job, name).clone() for name in _HELD}


def _rewind(job: Any, count: int, give: Callable[[torch.Tensor, list[Any]], Any]) -> None:
    """Have the engine drop so many tokens, by showing it one more that is a banned string."""
    buffer, offsets = dynamic._strings_to_utf32(["a"])
    banning = {
        "banned_strings_utf32_buffer": buffer,
        "banned_strings_utf32_offsets": offsets,
        "stop_tokens": set(),
        "max_new_tokens": sys.maxsize,
        "held_text": "",
        "checkpoint": {"offset": count, "explored_tokens": [], **_output_of(job)},
    }
    own = {name: getattr(job, name) for name in banning}
    vars(job).update(banning)
    give(job.generator.tokenizer.encode("a")[:, -1:], [])
    vars(job).update(own)
