"""What the patches of the PyTorch backend read from its executor, batches and requests."""

from typing import Any

from samplerkit_patches.trtllm.rows import Chunk, Layout, layout

MODULE = "tensorrt_llm._torch.pyexecutor.py_executor"
# Where the class is that passes the executor's responses on. It moved in 1.1.
WORKER_MODULES = ("tensorrt_llm.executor.base_worker", "tensorrt_llm.executor.worker")
# Earlier overlap loops sample before they append the previous step's token.
FIRST_RELEASE = "1.0.0rc4"
VERSIONS = f">={FIRST_RELEASE}"


def speculation(executor: Any) -> Any:
    return getattr(executor.model_engine, "spec_config", None)


def samples_in_forward(speculation: Any) -> bool:
    return speculation is not None and bool(speculation.spec_dec_mode.use_one_engine())


def samples_tokens(executor: Any) -> bool:
    """False on the pipeline stages before the last, and for encoders and reward models."""
    if not executor.dist.is_last_pp_rank:
        return False
    if hasattr(executor.sampler, "is_generation_model"):
        return bool(executor.sampler.is_generation_model())
    return type(executor.sampler).__name__ != "EarlyStopSampler"  # Release 1.0.


def is_forced_greedy(executor: Any, request: Any) -> bool:
    """Release 1.0 takes the argmax, whatever the request says, unless this flag is on."""
    if getattr(executor.sampler, "enable_mixed_sampler", True):
        return False
    config = request.sampling_config
    asks_to_sample = config.temperature or config.top_k or config.top_p
    return bool(asks_to_sample) and config.temperature != [0] and config.top_k != [1]


def requests_of(batch: Any) -> list[Any]:
    return [*batch.context_requests, *batch.generation_requests]


def gets_token(request: Any, generating: bool) -> bool:
    """From this step. Ask before the executor moves on to the next chunk."""
    # The overlap loop runs one more step for a request that has just finished.
    return not request.is_finished and (generating or bool(request.is_last_context_chunk))


def beams(request: Any) -> int:
    return int(getattr(request, "py_beam_width", None) or request.sampling_config.beam_width)


def drafts(request: Any) -> list[int]:
    return [] if request.py_draft_tokens is None else list(request.py_draft_tokens)


def layout_of(batch: Any, logits: Any, compact: bool) -> Layout:
    """`compact` logits are known to have one row for each context request."""
    chunks = [
        Chunk(1, False)
        if compact
        else Chunk(request.context_chunk_size, request.py_return_context_logits)
        for request in batch.context_requests
    ]
    rows = [beams(request) * (1 + len(drafts(request))) for request in batch.generation_requests]
    return layout(0 if logits is None else len(logits), chunks, rows)


def request_state(request: Any) -> dict[Any, Any]:
    """Lives as long as the request. Its name keeps it from children, which copy `py_...` only."""
    state: dict[Any, Any] | None = getattr(request, "samplerkit_state", None)
    if state is None:
        # Read at once, because a pause later counts the generated tokens as prompt.
        state = request.samplerkit_state = {"prompt_length": request.py_orig_prompt_len}
    return state
