"""The engine's DRY op reads a slice of the token buffer that is renewed only if the batch changes.

A longer slice is not enough: under async scheduling the real ids go into each request's list, and
the buffer keeps -1. On a copy without the fault, this patch writes what is there already.
"""

from itertools import takewhile
from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.structure import expect_source


def refresh_history(wrapped: Any, batch: Any, args: Any, kwargs: Any) -> None:
    rows = [batch.req_id_to_index[request] for request in batch.dry_reqs]
    known = [_before_placeholders(batch.req_output_token_ids[row]) for row in rows]
    wrapped(*args, **kwargs)
    if not rows:
        return
    for row, count in zip(rows, known, strict=True):
        new, start = batch.req_output_token_ids[row][count:], batch.num_prompt_tokens[row] + count
        batch.token_ids_cpu[row, start : start + len(new)] = new
    metadata, views = batch.sampling_metadata, batch._get_token_history_cpu_views(batch.num_reqs)
    metadata.token_history_ids_cpu, metadata.token_history_lens_cpu = views


def _before_placeholders(ids: list[int]) -> int:
    return len(ids) - sum(1 for _ in takewhile(lambda token: token == -1, reversed(ids)))


def plan(module: ModuleType) -> list[Wrap]:
    batch = module.InputBatch
    expect_source(batch._make_sampling_metadata, "self._get_token_history_cpu_views(num_reqs)")
    expect_source(batch.add_request, "self.dry_reqs.add(req_id)")
    # The runner calls this just before it samples, under sync scheduling too.
    return [Wrap(batch, "update_async_output_token_ids", refresh_history)]


PATCH = Patch(
    name="aphrodite.dry-history",
    engine="aphrodite",
    symptom="The engine's own DRY sees no token that was generated since the batch last changed.",
    changes_output=True,
    cures=("dry", "dry_history"),
    versions=">=0.23,<0.24",
    modules=("aphrodite.v1.worker.gpu_input_batch",),
    plan=plan,
)
