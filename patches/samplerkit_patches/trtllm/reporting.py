"""Telling a client why its request failed, where the engine can carry an error safely.

A failed request's last response says "cancelled", and has a `Failure` attached. It becomes an
error only in the worker that sends it to the client, which alone knows what lies on the way.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

from samplerkit_patches import Wrap


@dataclass(frozen=True)
class Failure:
    message: str
    has_siblings: bool  # It is one of a request's `n` sequences.
    has_tokens: bool

    @staticmethod
    def of(request: Any, message: str) -> "Failure":
        # Release 1.0 has neither attribute.
        is_child = getattr(request, "is_child", False)
        has_children = bool(getattr(request, "child_requests", None))
        has_tokens = len(request.get_tokens(0)) > request.py_orig_prompt_len
        return Failure(message, is_child or has_children, has_tokens)


def attach(responses: Any, failures: dict[int, Failure]) -> None:
    """Takes those that it finds a response for out of `failures`."""
    if isinstance(responses, dict):
        # Release 1.0 knows errors only of all requests at once, so this one stays cancelled.
        for request_id in responses:
            failures.pop(request_id, None)
        return
    for request_id, response in responses:
        if request_id in failures:
            response.samplerkit_failure = failures.pop(request_id)


def _report(wrapped: Any, worker: Any, args: Any, kwargs: Any) -> Any:
    response = wrapped(*args, **kwargs)
    failure: Failure | None = getattr(response, "samplerkit_failure", None)
    if failure is None:
        return response
    # Each would stop the results of all requests. The client forgets a request at its first error,
    # and raises on a sibling's next response. A postprocessing worker reads an error's `result`.
    if not (failure.has_siblings or worker.enable_postprocess_parallel):
        response.error_msg, response.result = failure.message, None
    elif not failure.has_tokens:
        _drop_prompt_logprobs(worker, response)
    return response


def _drop_prompt_logprobs(worker: Any, response: Any) -> None:
    """They end with that of the reply's first token, and the worker raises if there is none."""
    record = worker._results.get(response.client_id)
    wanted = getattr(record, "_logprob_params", None)
    if wanted is not None and wanted.prompt_logprobs is not None:
        record.clear_logprob_params()
        response.clear_context_logits()


def changes(module: ModuleType) -> list[Wrap]:
    """In a release without this method, every failed request stays cancelled."""
    worker = getattr(module, "BaseWorker", None) or module.GenerationExecutorWorker
    method = "_engine_response_callback"
    return [Wrap(worker, method, _report)] if hasattr(worker, method) else []
