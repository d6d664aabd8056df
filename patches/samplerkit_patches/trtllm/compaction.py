"""Taking the context logits out of a step, so that each context request has one row, as usual."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from samplerkit_patches.trtllm import executor as engine
from samplerkit_patches.trtllm import failures


def compact(batch: Any, logits: Any) -> Any:
    """Store the context logits with their requests and return the other rows, or None."""
    import torch

    try:
        layout = engine.layout_of(batch, logits, compact=False)
    except ValueError:
        return None  # Too few rows for the batch, which the engine's sampler will report.
    with torch.inference_mode():
        for request, rows in zip(batch.context_requests, layout.context, strict=True):
            try:
                if request.py_return_context_logits:
                    _store(request, logits[rows.start : rows.stop])
            except Exception as error:
                failures.fail(request, error)
        # A blocking copy of the indices would wait for the whole forward pass.
        kept = torch.tensor(layout.sampled_rows(), pin_memory=logits.is_cuda)
        return logits.index_select(0, kept.to(logits.device, non_blocking=True))


def _store(request: Any, logits: Any) -> None:
    if len(logits) != request.context_chunk_size:
        raise ValueError(
            "return_context_logits: the model returned none, as happens with speculative decoding"
        )
    # A paused request computes its prompt again, and its output too. Store only new prompt rows.
    state, position = engine.request_state(request), request.context_current_position
    first = max(state.get("context_logits_stored", 0), position)
    end = min(position + len(logits), state["prompt_length"])
    if first >= end:
        return
    state["context_logits_stored"] = end
    logits = logits[first - position : end - position]
    # Releases that have this module also reduce the rows to prompt logprobs there.
    if storage := sys.modules.get("tensorrt_llm._torch.pyexecutor.context_logits_plan"):
        storage.store_context_logits(request, logits, offset=first - position)
    else:
        request.py_result.append_context_logits(logits)


@contextmanager
def context_logits_off(requests: list[Any]) -> Iterator[None]:
    """The sampler expects a whole chunk of rows for a request that has the flag on."""
    flagged = [request for request in requests if request.py_return_context_logits]
    for request in flagged:
        request.py_return_context_logits = False
    try:
        yield
    finally:
        for request in flagged:
            request.py_return_context_logits = True
