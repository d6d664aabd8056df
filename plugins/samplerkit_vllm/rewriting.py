"""Changing a reply from the scheduler, which cannot signal a logits processor.

The request is preempted, and its tokens are changed. It resumes as after any preemption: the
workers get all its tokens and parameters again, and read the tokens that the prefix cache lacks.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

# The fields of the engine's logprobs that have a row for each token.
_COLUMNS = ("logprob_token_ids", "logprobs", "sampled_token_ranks")


def can_write(request: Any) -> bool:
    """False once a grammar has the reply in hand."""
    structured = request.structured_output_request
    return structured is None or structured.reasoning_ended is False


def rereads(scheduler: Any, request: Any) -> bool:
    """Whether the prefix cache would spare this request little after a rewind."""
    return bool(
        not scheduler.cache_config.enable_prefix_caching
        or getattr(request, "skip_reading_prefix_cache", False)
        or getattr(scheduler, "has_mamba_layers", False)
    )


def restart(scheduler: Any, request: Any, kept: int, written: list[int]) -> None:
    """Leave the request so many tokens of output, followed by `written`."""
    if request.status.name == "RUNNING":
        scheduler.running.remove(request)
        scheduler._preempt_request(request, time.monotonic(), drop_stale_output=True)
    elif request.num_stale_output_tokens:
        request.drop_stale_output = True  # The engine itself has just preempted it.
    # Model Runner V1 is sent the tokens only of requests that are not in this set.
    getattr(scheduler, "prev_step_scheduled_req_ids", set()).discard(request.request_id)

    del request._output_token_ids[kept:]
    del request._all_token_ids[request.num_prompt_tokens + kept :]
    # A hash may also cover tokens that follow its block.
    lookahead = getattr(scheduler, "num_hash_lookahead_tokens", 0)
    del request.block_hashes[max(request.num_tokens - lookahead, 0) // scheduler.hash_block_size :]
    request.append_output_token_ids(written)
    if written and request.structured_output_request is not None:
        # So that it sees the end marker. Nothing follows that for the grammar to take.
        manager = scheduler.structured_output_manager
        (getattr(manager, "accept_tokens", None) or manager.should_advance)(request, written)


class Tokens(NamedTuple):
    """Tokens on their way out, with their rows of each of `_COLUMNS` if they have logprobs."""

    ids: list[int]
    rows: tuple[Any, ...] = ()

    def __add__(self, later: Tokens) -> Tokens:  # type: ignore[override]
        if not self.ids:
            return later
        pairs = zip(self.rows, later.rows, strict=True)
        return Tokens(self.ids + later.ids, tuple(_joined(*pair) for pair in pairs))

    def split(self, count: int) -> tuple[Tokens, Tokens]:
        parts = (slice(max(count, 0)), slice(max(count, 0), None))
        first, rest = (Tokens(self.ids[it], tuple(rows[it] for rows in self.rows)) for it in parts)
        return first, rest

    def certain(self, ids: Sequence[int], vocab_size: int) -> Tokens:
        """Other tokens, with rows like these in which each had all the probability.

        A row has the drawn token, then the best ones: here that token, and others with no chance.
        """
        if not self.rows:
            return Tokens([*ids])
        places = np.maximum(np.arange(self.rows[0].shape[1]) - 1, 0)
        rows = (
            (np.array(ids)[:, None] + places) % vocab_size,
            np.tile(np.where(places, -np.inf, 0), (len(ids), 1)),
            np.ones(len(ids)),
        )
        return Tokens(
            [*ids], tuple(new.astype(it.dtype) for new, it in zip(rows, self.rows, strict=True))
        )


def _joined(earlier: Any, later: Any) -> Any:
    """A step's rows are as wide as the most that any request in it has asked for."""
    if later.ndim == 2:
        columns = np.minimum(np.arange(later.shape[1]), earlier.shape[1] - 1)
        earlier = earlier[:, columns]
    return np.concatenate([earlier, later])


class StepOutputs:
    """What one step sends to the front ends, while it is being changed."""

    def __init__(self, batches: dict[int, Any]) -> None:
        self._batches = batches.values()
        self._outputs = {it.request_id: it for batch in self._batches for it in batch.outputs}
        self._unsent: set[str] = set()
        # From 0.36 on, a batch has one table of logprobs, and the first row of each output.
        self._rows: dict[str, tuple[Any, ...]] = {}
        for batch in self._batches:
            if (table := getattr(batch, "packed_logprobs", None)) is not None:
                spans = pairwise([*table.cu_num_generated_tokens, len(table.logprobs)])
                for output, (start, end) in zip(batch.outputs, spans, strict=False):
                    if start < end:
                        self._rows[output.request_id] = tuple(it[start:end] for it in table[:3])

    def of(self, request: Any) -> Any:
        return self._outputs[request.request_id]

    def tokens_of(self, output: Any) -> Tokens:
        own = getattr(output, "new_logprobs", None)
        rows = self._rows.get(output.request_id, ()) if own is None else tuple(own[:3])
        return Tokens(output.new_token_ids, rows)

    def deliver(self, output: Any, tokens: Tokens, earlier: Any) -> Any:
        """An output without tokens is not sent, but returned. What else it has, such as the
        prompt's logprobs, goes with the next one, for which it is `earlier`.
        """
        if earlier is not None:
            output.events = [*(earlier.events or ()), *(output.events or ())] or None
            for name in output.__struct_fields__:
                if getattr(output, name) is None:
                    setattr(output, name, getattr(earlier, name))
        output.new_token_ids = tokens.ids
        if getattr(output, "new_logprobs", None) is not None:
            output.new_logprobs = output.new_logprobs._replace(
                **dict(zip(_COLUMNS, tokens.rows, strict=True))
            )
        elif tokens.rows:
            self._rows[output.request_id] = tokens.rows
        if tokens.ids or output.finish_reason is not None:
            return None
        self._unsent.add(output.request_id)
        return output

    def commit(self) -> None:
        for batch in self._batches:
            if self._unsent:
                batch.outputs = [
                    output for output in batch.outputs if output.request_id not in self._unsent
                ]
            if (table := getattr(batch, "packed_logprobs", None)) is not None:
                no_rows = tuple(column[:0] for column in table[:3])
                rows = [self._rows.get(output.request_id, no_rows) for output in batch.outputs]
                starts = [*accumulate((len(it[0]) for it in rows), initial=0)][:-1]
                columns = map(np.concatenate, zip(no_rows, *rows, strict=True))
                batch.packed_logprobs = type(table)(*columns, starts)
