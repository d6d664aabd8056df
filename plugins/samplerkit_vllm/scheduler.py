"""Ends the request of a chain that has failed in a worker, with the finish reason "error".

A worker's output has no field for that. So the chain's id goes into `prompt_logprobs_dict`, where
the engine looks up request ids only.
"""

from functools import cache
from types import ModuleType
from typing import Any

import wrapt

from samplerkit_vllm import chains

_FAILED = "samplerkit failed: "


def report_failures(init: Any, output: Any, args: Any, kwargs: Any) -> None:
    """Wraps `ModelRunnerOutput.__init__`, in a worker."""
    init(*args, **kwargs)
    for chain in [chain for chain in chains.fallible if chain.error]:
        chains.fallible.remove(chain)
        output.prompt_logprobs_dict = {**output.prompt_logprobs_dict, _FAILED + chain.id: None}


def extend(module: ModuleType) -> None:
    def update(update_from_output: Any, scheduler: Any, args: Any, kwargs: Any) -> Any:
        output = args[1] if len(args) > 1 else kwargs["model_runner_output"]
        if failed := {key for key in output.prompt_logprobs_dict if key.startswith(_FAILED)}:
            _extend_check_stop(module)
            for request in scheduler.requests.values():
                if _FAILED + chains.id_of(request.sampling_params) in failed:
                    request.samplerkit_failed = True
        return update_from_output(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, "Scheduler.update_from_output", update)


@cache
def _extend_check_stop(module: ModuleType) -> None:
    """It runs for each token of each request, so it is left alone until there is a need."""
    stock = module.check_stop

    def check_stop(request: Any, max_model_len: int) -> Any:
        if getattr(request, "samplerkit_failed", False):
            request.status, request.resumable = module.RequestStatus.FINISHED_ERROR, False
            return True
        return stock(request, max_model_len)

    vars(module)["check_stop"] = check_stop
