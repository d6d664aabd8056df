"""Failing one request in a way that all ranks agree on.

The executor's `_handle_errors` will not do. Its response is dropped on the last pipeline stage,
the other stages keep the request, and under attention data parallelism it enters a collective
alone. So the request ends as an end token would end it: every rank that has the request finishes
it on reading that step's tokens, and the error goes out in its ordinary final response.
"""

import logging
from typing import Any

from samplerkit_patches.trtllm import executor as engine
from samplerkit_patches.trtllm.processor_input import CutShort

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


def finish(executor: Any, errors: Errors) -> Errors:
    """Returns the errors of the requests that had not ended already."""
    from tensorrt_llm.bindings.executor import FinishReason

    finished: Errors = {}
    for request in executor.active_requests:
        if request.py_request_id in errors and not request.is_finished:
            error = errors[request.py_request_id]
            request.finish_by_reason(FinishReason.CANCELLED if error else FinishReason.LENGTH)
            finished |= {request.py_request_id: error} if error else {}
    return finished


def add_to_responses(responses: Any, errors: Errors) -> None:
    """Takes those that it finds a response for out of `errors`."""
    if isinstance(responses, dict):
        # Release 1.0 knows errors only of all requests at once, so this one stays cancelled.
        for request_id in responses:
            errors.pop(request_id, None)
        return
    for request_id, response in responses:
        if request_id in errors:
            response.error_msg, response.result = errors.pop(request_id), None
