"""Under async scheduling, Model Runner V1 appends -1 for each token that it samples.

It puts the real ids in only for the lists in `sampling_metadata.output_token_ids`, and leaves that
empty for a processor from an entry point. The engine's own switch for this would make every step
wait for the GPU, and a processor has no way to say which requests it reads.

But a processor is given a request's list once, when the request is added, and has to keep it to
read it later. A weak reference shows whether anything did. If the holder is not a processor, that
request waits needlessly, and no result changes.
"""

import weakref
from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.structure import expect_parameters, expect_source


class OutputIds(list[int]):
    """Allows weak references, unlike a plain list. It stays in the batch only if it was kept."""


def track_new_request(wrapped: Any, batch: Any, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs["request"]
    if not isinstance(request.output_token_ids, OutputIds):
        request.output_token_ids = OutputIds(request.output_token_ids)
    vars(batch).setdefault("samplerkit_new_requests", []).append(request)
    return wrapped(*args, **kwargs)


def ask_for_real_ids(wrapped: Any, batch: Any, args: Any, kwargs: Any) -> None:
    previous = batch.sampling_metadata
    wrapped(*args, **kwargs)  # Gives the new requests' lists to the processors.
    for request in vars(batch).pop("samplerkit_new_requests", ()):
        if request.req_id in batch.req_id_to_index:
            _untrack_unless_kept(batch, request)
    metadata = batch.sampling_metadata
    if metadata is previous or metadata.output_token_ids:
        return
    # The other rows get empty lists. Their own may hold several placeholders, which the engine
    # would replace with one token, and min_tokens would then miscount.
    lists = [ids if isinstance(ids, OutputIds) else [] for ids in batch.req_output_token_ids]
    if any(isinstance(ids, OutputIds) for ids in lists):
        metadata.output_token_ids = lists


def _untrack_unless_kept(batch: Any, request: Any) -> None:
    """Give the engine a plain copy, and the tracked list back if that is still alive."""
    tracked = weakref.ref(request.output_token_ids)
    _replace_list(batch, request, list(request.output_token_ids))
    if (kept := tracked()) is not None:
        _replace_list(batch, request, kept)


def _replace_list(batch: Any, request: Any, new: list[int]) -> None:
    old, row = request.output_token_ids, batch.req_id_to_index[request.req_id]
    request.output_token_ids = batch.req_output_token_ids[row] = new
    # The engine's min_tokens keeps the list too, but only reads its length.
    for processor in batch.logitsprocs.all:
        is_min_tokens = type(processor).__name__ == "MinTokensLogitsProcessor"
        if is_min_tokens and (entry := getattr(processor, "min_toks", {}).get(row)):
            processor.min_toks[row] = tuple(new if item is old else item for item in entry)


def plan(module: ModuleType) -> list[Wrap]:
    batch = module.InputBatch
    expect_parameters(batch.add_request, "self", "request")
    expect_source(
        batch.add_request,
        "self.req_output_token_ids.append(request.output_token_ids)",
        "self.req_id_to_index[req_id] = req_index",
    )
    expect_source(batch.refresh_metadata, ".update_state(", "self._make_sampling_metadata()")
    expect_source(batch.set_async_sampled_token_ids, "if self.sampling_metadata.output_token_ids:")
    expect_source(batch.update_async_output_token_ids, "if not req_output_token_ids or")
    return [
        Wrap(batch, "add_request", track_new_request),
        Wrap(batch, "refresh_metadata", ask_for_real_ids),
    ]


PATCH = Patch(
    name="vllm.async-history",
    engine="vllm",
    symptom=(
        "Under Model Runner V1 and async scheduling, a logits processor from an entry point sees "
        "-1 for every generated token."
    ),
    changes_output=True,
    cures=("dry_history",),
    versions="<0.34",
    upstream="https://github.com/vllm-project/vllm/issues/52461",
    modules=("vllm.v1.worker.gpu_input_batch",),
    plan=plan,
)
