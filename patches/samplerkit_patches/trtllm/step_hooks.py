"""The wrappers around one executor step, shared by the two patches of the PyTorch backend.

Each of the executor's loops calls these methods in this order, though under the overlap scheduler
or pipeline parallelism the last two belong to an earlier step:

    _forward_step           defer the processors, take the context logits out
    _sample_async           call the processors
    _update_request_states  check that they were called
    _update_requests        finish the requests that failed
    _enqueue_responses      attach the reasons to their responses
"""

import logging
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

from samplerkit_patches import PatchError, Status, Wrap
from samplerkit_patches.changes import Shared
from samplerkit_patches.control import amend, is_applied
from samplerkit_patches.structure import expect_parameters, expect_source
from samplerkit_patches.trtllm import compaction, deferred_processors, failures, reporting
from samplerkit_patches.trtllm import executor as engine

CONTEXT_LOGITS, PROCESSOR_CALLS = "trtllm.context-logits", "trtllm.processor-calls"

logger = logging.getLogger("samplerkit_patches")


@dataclass
class PendingStep:
    """Work that was taken from the engine in a forward pass, and is due when that is sampled."""

    requests: list[Any]
    deferred: dict[int, deferred_processors.Placeholder]
    compacted: bool


@dataclass
class ExecutorState:
    """Kept on the executor, because the pipeline loop copies the outputs before it samples."""

    pending: PendingStep | None = None
    to_finish: failures.Errors = field(default_factory=dict)
    to_report: dict[int, reporting.Failure] = field(default_factory=dict)


def _state(executor: Any) -> ExecutorState:
    if not hasattr(executor, "samplerkit_state"):
        executor.samplerkit_state = ExecutorState()
    state: ExecutorState = executor.samplerkit_state
    return state


def _arguments(args: Any, kwargs: Any, *names: str) -> list[Any]:
    return [args[index] if index < len(args) else kwargs[name] for index, name in enumerate(names)]


def forward_step(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    (batch,) = _arguments(args, kwargs, "scheduled_requests")
    _withdraw_if_pending(executor)
    compacts = is_applied(CONTEXT_LOGITS) and any(
        request.py_return_context_logits for request in batch.context_requests
    )
    if not (compacts or is_applied(PROCESSOR_CALLS)) or not engine.samples_tokens(executor):
        return wrapped(*args, **kwargs)
    with deferred_processors.defer(executor, batch) as deferred:
        outputs = wrapped(*args, **kwargs)
    if not isinstance(outputs, dict):
        return outputs  # The forward pass failed, and the engine has failed its requests.
    logits = None
    if compacts and not _engine_compacts(executor, outputs):
        logits = compaction.compact(batch, outputs.get("logits"))
    if deferred or logits is not None:
        step = PendingStep(engine.requests_of(batch), deferred, compacted=logits is not None)
        _state(executor).pending = step
    # A new dict, because a CUDA graph returns the same one at every replay.
    return outputs if logits is None else outputs | {"logits": logits}


def _engine_compacts(executor: Any, outputs: dict[str, Any]) -> bool:
    in_forward = engine.samples_in_forward(engine.speculation(executor))
    return in_forward or bool(outputs.get("context_logits_handled"))


def sample_async(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    batch, outputs = _arguments(args, kwargs, "scheduled_batch", "batch_outputs")
    state, compacted = _state(executor), False
    step = state.pending
    if step and outputs and _ids(step.requests) == _ids(engine.requests_of(batch)):
        state.pending, compacted = None, step.compacted
        if step.deferred:
            compact = compacted or _engine_compacts(executor, outputs)
            deferred_processors.run(executor, batch, step.deferred, outputs.get("logits"), compact)
    with compaction.context_logits_off(batch.context_requests if compacted else []):
        sample_state = wrapped(*args, **kwargs)
    if executor.dist.pp_size > 1:
        failures.send_to_all_stages(sample_state, failures.errors_due(batch))
    return sample_state


def _ids(requests: list[Any]) -> list[int]:
    return [request.py_request_id for request in requests]


def update_request_states(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    (batch,) = _arguments(args, kwargs, "scheduled_requests")
    _withdraw_if_pending(executor)
    if executor.dist.pp_size == 1:
        _state(executor).to_finish |= failures.errors_due(batch)
    return wrapped(*args, **kwargs)


def _withdraw_if_pending(executor: Any) -> None:
    """The engine sampled a step without us. It would again, so it gets its work back for good."""
    state = _state(executor)
    step, state.pending = state.pending, None
    if step is None:
        return
    reason = "TensorRT-LLM sampled a step without passing its batch through _sample_async"
    for name in filter(is_applied, (CONTEXT_LOGITS, PROCESSOR_CALLS)):
        amend(name, Status("withdrawn", reason))
        logger.error("The patch %s is withdrawn, and the engine runs unpatched: %s", name, reason)
    for request in step.requests:
        if not request.is_finished and (step.compacted or request.py_request_id in step.deferred):
            failures.fail(request, PatchError(f"{reason}, so one token is wrong"))


def update_requests(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    (sample_state,) = _arguments(args, kwargs, "sample_state")
    state = _state(executor)
    errors, state.to_finish = state.to_finish | failures.received(sample_state), {}
    # First, so that the sampler skips them and the client never sees this step's token.
    if errors:
        state.to_report |= failures.finish(executor, errors)
    return wrapped(*args, **kwargs)


def enqueue_responses(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    (responses,) = _arguments(args, kwargs, "responses")
    if to_report := _state(executor).to_report:
        reporting.attach(responses, to_report)
    return wrapped(*args, **kwargs)


_HOOKS = [
    ("_forward_step", ["scheduled_requests"], forward_step),
    ("_sample_async", ["scheduled_batch", "batch_outputs"], sample_async),
    ("_update_request_states", ["scheduled_requests"], update_request_states),
    ("_update_requests", ["sample_state"], update_requests),
    ("_enqueue_responses", ["responses"], enqueue_responses),
]


def plan(module: ModuleType, worker: ModuleType) -> list[Shared]:
    owner = module.PyExecutor
    for method, parameters, _ in _HOOKS:
        expect_parameters(getattr(owner, method), "self", *parameters)
    attributes = ("model_engine", "sampler", "dist", "disable_overlap_scheduler", "active_requests")
    expect_source(owner.__init__, *(f"self.{name}" for name in attributes))
    return _changes(owner, worker)


@cache
def _changes(owner: type, worker: ModuleType) -> list[Shared]:
    wraps = [Wrap(owner, method, hook) for method, _, hook in _HOOKS]
    return [Shared(wrap) for wrap in [*wraps, *reporting.changes(worker)]]
