"""Failing one request in a way that all ranks agree on.

The executor's `_handle_errors` will not do. Its response is dropped on the last pipeline stage,
the other stages keep the request, and under attention data parallelism it enters a collective
alone. So the request is cancelled at its next token: every rank that has it finishes it on reading
that step's tokens. `reporting.py` tells the client why.
"""

import logging
from typing import Any

from samplerkit_patches.trtllm import executor as engine
from samplerkit_patches.trtllm.processor_input import CutShort
from samplerkit_patches.trtllm.reporting import Failure

logger = logging.getLogger("samplerkit_patches")

Errors = dict[int, str]  # By request id. An empty one stands for `CutShort`.


def fail(request: Any, error: Exception) -> None:
    """The request runs on to its next token: finishing it between chunks breaks the sampler."""
    if isinstance(error, CutShort):
        request.samplerkit_error = ""
    elif not has_failed(request):
        request.samplerkit_error = message = f"{type(error).__name__}: {error}"
        logger.error("Request %s failed: %s", request.py_request_id, message, exc_info=error)


def has_failed(request: Any) -> bool:
    return hasattr(request, "samplerkit_error")


def errors_due(batch: Any) -> Errors:
    """Of the failed requests that get a token from this step."""
    prompts = len(batch.context_requests)
    return {
        request.py_request_id: request.samplerkit_error
        for index, request in enumerate(engine.requests_of(batch))
        if has_failed(request) and engine.gets_token(request, generating=index >= prompts)
    }


def send_to_all_stages(sample_state: Any, errors: Errors) -> None:
    """`host` is the part of a step's result that is pickled to the other pipeline stages."""
    if errors and sample_state is not None:
        vars(sample_state.host)["samplerkit_errors"] = errors  # Some releases freeze the class.


def received(sample_state: Any) -> Errors:
    return getattr(getattr(sample_state, "host", None), "samplerkit_errors", {})


def finish(executor: Any, errors: Errors) -> dict[int, Failure]:
    """Returns, by request id, what is to be reported of the requests that had not ended already."""
    from tensorrt_llm.bindings.executor import FinishReason

    to_report = {}
    for request in executor.active_requests:
        if request.py_request_id not in errors or request.is_finished:
            continue
        if message := errors[request.py_request_id]:
            request.finish_by_reason(FinishReason.CANCELLED)
            to_report[request.py_request_id] = Failure.of(request, message)
        else:
            request.finish_by_reason(FinishReason.LENGTH)
    return to_report
