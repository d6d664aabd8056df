"""The one call for the author of an engine's plugin."""

from collections.abc import Iterable
from typing import Any, get_args

from samplerkit.testing.adapter import Adapter, Embeddings, Generate, Logits, Refusal
from samplerkit.testing.engine_checks import CHECKS
from samplerkit.testing.oracle import Oracle
from samplerkit.testing.verdict import run_checks


def check_engine(
    generate: Generate,
    logits: Logits,
    *,
    tokenizer: Any = None,
    end_ids: Iterable[int] = (),
    embeddings: Embeddings = "anywhere",
    seeds_its_draw: bool = True,
    refusal: Refusal = ValueError,
) -> None:
    """Raise an AssertionError that names each rule that the engine breaks, and what was seen.

    `generate(jobs)` runs up to 4 `Job`s through the plugin, in one batch if the engine can, and
    returns the new tokens of each. If the engine refuses one, it raises `refusal`.
    `logits(ids)` returns the model's raw logits after each of `ids`, as `[len(ids), vocab]`.

    `tokenizer` and `end_ids` are those that the plugin gives to `Chain`. `embeddings` says which
    part of a prompt can reach the engine as something other than tokens. `seeds_its_draw` is False
    if the engine's own draw takes no seed for each request.
    """
    if embeddings not in get_args(Embeddings):
        raise ValueError(f"embeddings should be one of {get_args(Embeddings)}; got {embeddings!r}")
    adapter = Adapter(
        generate, logits, tokenizer, tuple(end_ids), embeddings, seeds_its_draw, refusal
    )
    run_checks(CHECKS, Oracle(adapter))
