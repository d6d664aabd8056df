"""What the patches of the PyTorch backend read from its executor, and how they fail a request."""

import importlib
import inspect
import logging
from types import ModuleType
from typing import Any

from samplerkit_patches.structure import expect, expect_parameters, expect_source
from samplerkit_patches.trtllm.rows import Chunk, Layout, layout

MODULE = "tensorrt_llm._torch.pyexecutor.py_executor"
VERSIONS = ">=1.0.0rc0"

logger = logging.getLogger("samplerkit_patches")


class Outputs(dict[str, Any]):
    """The model's outputs and the work still due. A copy, as a CUDA graph reuses its dict."""

    def __init__(self, outputs: dict[str, Any]) -> None:
        super().__init__(outputs)
        self.realigned = False
        self.held: dict[int, list[list[int]]] = {}  # By request id: what the engine's walk passed.
        self.failures: dict[int, tuple[Any, Exception]] = {}

    @classmethod
    def of(cls, outputs: dict[str, Any]) -> "Outputs":
        return outputs if isinstance(outputs, cls) else cls(outputs)

    def fail(self, request: Any, error: Exception) -> None:
        self.failures.setdefault(request.py_request_id, (request, error))


def recognise(module: ModuleType) -> Any:
    executor = module.PyExecutor
    expect_parameters(executor._forward_step, "self", "scheduled_requests")
    expect_parameters(executor._sample_async, "self", "scheduled_batch", "batch_outputs")
    expect(hasattr(executor, "_handle_errors"), "PyExecutor has no _handle_errors")
    attributes = ("model_engine", "sampler", "dist", "disable_overlap_scheduler")
    expect_source(executor.__init__, *(f"self.{name}" for name in attributes))
    return executor


def speculation(executor: Any) -> Any:
    return getattr(executor.model_engine, "spec_config", None)


def samples_in_forward(speculation: Any) -> bool:
    return speculation is not None and bool(speculation.spec_dec_mode.use_one_engine())


def samples_from(executor: Any, outputs: Any) -> bool:
    """Whether these outputs hold logits from which this rank's sampler will draw tokens."""
    if not isinstance(outputs, dict) or outputs.get("logits") is None:
        return False
    # Encoders and reward models return scores. Release 1.0 tells them by their sampler alone.
    if hasattr(executor.sampler, "is_generation_model"):
        generates = executor.sampler.is_generation_model()
    else:
        generates = type(executor.sampler).__name__ != "EarlyStopSampler"
    last_stage = executor.dist.is_last_pp_rank
    return bool(generates and last_stage) and not samples_in_forward(speculation(executor))


def beams(request: Any) -> int:
    return int(getattr(request, "py_beam_width", None) or request.sampling_config.beam_width)


def drafts(request: Any) -> list[int]:
    return [] if request.py_draft_tokens is None else list(request.py_draft_tokens)


def is_compact(outputs: dict[str, Any]) -> bool:
    """Whether the context logits have been taken out already, by the engine or by the patch."""
    return bool(outputs.get("context_logits_handled") or getattr(outputs, "realigned", False))


def layout_of(batch: Any, outputs: dict[str, Any]) -> Layout:
    compact = is_compact(outputs)
    chunks = [
        Chunk(1, False)
        if compact
        else Chunk(request.context_chunk_size, request.py_return_context_logits)
        for request in batch.context_requests
    ]
    rows = [beams(request) * (1 + len(drafts(request))) for request in batch.generation_requests]
    return layout(len(outputs["logits"]), chunks, rows)


def state(request: Any) -> dict[Any, Any]:
    """Notes that live as long as the request. Children copy only attributes named `py_...`."""
    notes: dict[Any, Any] | None = getattr(request, "samplerkit_state", None)
    if notes is None:
        # Noted at first sight, because a pause folds the generated tokens into the prompt.
        notes = request.samplerkit_state = {"prompt_length": request.py_orig_prompt_len}
    return notes


def fail_alone(executor: Any, request: Any, error: Exception) -> None:
    """Only after sampling, which needs the chunk size of every scheduled context request."""
    message = f"{type(error).__name__}: {error}"
    logger.error("Request %s failed: %s", request.py_request_id, message, exc_info=error)
    if request.is_finished:
        return
    accepted = inspect.signature(executor._handle_errors).parameters
    if "requests" in accepted:
        # One client's mistake must not count towards shutting the engine down.
        budget = {"charge_budget": False} if "charge_budget" in accepted else {}
        executor._handle_errors(message, requests=[request], **budget)
    else:
        # Release 1.0 can send an error only to all requests at once.
        reasons = importlib.import_module("tensorrt_llm.bindings.executor").FinishReason
        request.finish_by_reason(reasons.CANCELLED)
