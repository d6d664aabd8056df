"""Closing a thinking block from the scheduler, which cannot signal a logits processor.

The request is preempted, and the closing is added to its output. It resumes as after any
preemption: the workers get all its tokens again, and read those that the prefix cache lacks.
"""

import inspect
import time
from collections.abc import Sequence
from typing import Any

import numpy as np


def room(scheduler: Any, request: Any, closing: Sequence[int]) -> int:
    """How many tokens can be written into this reply, leaving one for the model."""
    params, structured = request.sampling_params, request.structured_output_request
    try:
        # Model Runner V1 takes a resumed request's tokens from the scheduler in this mode alone.
        resumes = getattr(scheduler, "use_v2_model_runner", True) or (
            scheduler.scheduler_config.async_scheduling and not scheduler.num_spec_tokens
        )
        resumes &= "drop_stale_output" in inspect.signature(scheduler._preempt_request).parameters
        constrained = structured is not None and (
            structured.reasoning_ended is not False
            or scheduler.structured_output_manager.enable_in_reasoning
        )
    except AttributeError:
        return 0  # A release that we do not know. An error here would stop the engine.
    banned = any((params.logit_bias or {}).get(token) == -np.inf for token in closing)
    constrained = constrained or banned or params.allowed_token_ids or params.bad_words
    # These return data for each token, which written tokens lack.
    traced = ("return_sampling_mask", "enable_return_routed_experts", "aux_output_connector")
    if not resumes or constrained or any(getattr(scheduler, name, None) for name in traced):
        return 0
    left = request.max_tokens - request.num_output_tokens
    return int(min(left, scheduler.max_model_len - request.num_tokens) - 1)


def close(scheduler: Any, request: Any, closing: list[int], outputs: dict[int, Any]) -> None:
    configs = (getattr(scheduler, f"{name}_config", None) for name in ("vllm", "aphrodite"))
    vocab_size = next(config for config in configs if config).model_config.get_vocab_size()
    _add_to_output(outputs[request.client_index], request.request_id, closing, vocab_size)
    scheduler.running.remove(request)
    scheduler._preempt_request(request, time.monotonic(), drop_stale_output=True)
    # Model Runner V1 is sent the tokens only of requests that are not in this set.
    getattr(scheduler, "prev_step_scheduled_req_ids", set()).discard(request.request_id)
    request.append_output_token_ids(closing)
    if request.structured_output_request is not None:
        # So that it sees the end marker. Nothing follows that for the grammar to take.
        manager = scheduler.structured_output_manager
        (getattr(manager, "accept_tokens", None) or manager.should_advance)(request, closing)


def _add_to_output(batch: Any, request_id: str, tokens: list[int], vocab_size: int) -> None:
    at = max(at for at, output in enumerate(batch.outputs) if output.request_id == request_id)
    output = batch.outputs[at]
    if hasattr(output, "new_logprobs"):
        if (own := output.new_logprobs) is not None:
            output.new_logprobs = _with_certain(own, len(own.logprobs), tokens, vocab_size)
    # From 0.36 on, all outputs share one table, which has the first row of each.
    elif (shared := batch.packed_logprobs) is not None:
        starts = shared.cu_num_generated_tokens
        end = [*starts, len(shared.logprobs)][at + 1]
        starts = starts[: at + 1] + [start + len(tokens) for start in starts[at + 1 :]]
        shared = _with_certain(shared, end, tokens, vocab_size)
        batch.packed_logprobs = shared._replace(cu_num_generated_tokens=starts)
    output.new_token_ids = output.new_token_ids + tokens


def _with_certain(logprobs: Any, row: int, tokens: list[int], vocab_size: int) -> Any:
    """A row is the drawn token, then the best ones: here that token, and others with no chance."""
    steps = np.maximum(np.arange(logprobs.logprobs.shape[1]) - 1, 0)
    rows = {
        "logprob_token_ids": (np.array(tokens)[:, None] + steps) % vocab_size,
        "logprobs": np.tile(np.where(steps, -np.inf, 0), (len(tokens), 1)),
        "sampled_token_ranks": np.ones(len(tokens)),
    }
    longer = {name: np.insert(getattr(logprobs, name), row, it, 0) for name, it in rows.items()}
    return logprobs._replace(**longer)
