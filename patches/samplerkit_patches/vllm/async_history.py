"""Under async scheduling, Model Runner V1 appends -1 for each token that it samples.

It puts the real ids in only for the lists in `sampling_metadata.output_token_ids`, and leaves that
empty for a processor from an entry point. Putting them in means waiting for the GPU at each step.
"""

import sys
from itertools import chain
from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.structure import expect_source


def watched_rows(batch: Any) -> set[int]:
    """The rows whose list of output ids a processor has kept.

    The interface has no way to ask. But a processor gets the list once, when the request is added,
    and can read it later only through a reference. Any other holder costs time, never a result.
    """
    # What the counting itself adds depends on the version of Python, so a fresh list shows it.
    *counts, in_one_list = map(sys.getrefcount, chain(batch.req_output_token_ids, [[]]))
    # Besides the batch, the runner's record of the request holds the list. So does min_tokens,
    # which only takes its length.
    expected = [in_one_list + 1] * len(counts)
    for processor in batch.logitsprocs.all:
        for row in getattr(processor, "min_toks", ()):
            expected[row] += 1
    return {row for row, count in enumerate(counts) if count > expected[row]}


def resolve_watched(wrapped: Any, batch: Any, args: Any, kwargs: Any) -> None:
    previous = batch.sampling_metadata
    wrapped(*args, **kwargs)
    metadata = batch.sampling_metadata
    if metadata is previous or metadata.output_token_ids or not (rows := watched_rows(batch)):
        return
    # Not the neighbours' lists: the engine would cut a run of placeholders down to one token,
    # and min_tokens would lose count.
    metadata.output_token_ids = [
        ids if row in rows else [] for row, ids in enumerate(batch.req_output_token_ids)
    ]


def plan(module: ModuleType) -> list[Wrap]:
    batch = module.InputBatch
    expect_source(batch.refresh_metadata, ".update_state(", "self._make_sampling_metadata()")
    expect_source(batch.add_request, "self.req_output_token_ids.append(request.output_token_ids)")
    expect_source(batch.set_async_sampled_token_ids, "if self.sampling_metadata.output_token_ids:")
    expect_source(batch.update_async_output_token_ids, "if not req_output_token_ids or")
    return [Wrap(batch, "refresh_metadata", resolve_watched)]


PATCH = Patch(
    name="vllm.async-history",
    engine="vllm",
    symptom=(
        "Under Model Runner V1 and async scheduling, a logits processor from an entry point sees "
        "-1 for every generated token."
    ),
    changes_output=True,
    versions="<0.34",
    upstream="https://github.com/vllm-project/vllm/issues/52461",
    modules=("vllm.v1.worker.gpu_input_batch",),
    plan=plan,
)
