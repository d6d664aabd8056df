"""In the engine's scheduler: the loop guard, and the end of a request whose chain has failed.

A worker's output has no field for a failure. So the chain's id goes into `prompt_logprobs_dict`,
where the engine looks up request ids only.
"""

import sys
from functools import cache
from types import ModuleType
from typing import Any

import wrapt

from samplerkit import find_loop
from samplerkit.engine import End, Watch, WatchRules, Write
from samplerkit_vllm import chains, thinking
from samplerkit_vllm.engine import configuration

_FAILED = "samplerkit failed: "


def report_failures(init: Any, output: Any, args: Any, kwargs: Any) -> None:
    """Wraps `ModelRunnerOutput.__init__`, in a worker."""
    init(*args, **kwargs)
    for chain in [chain for chain in chains.fallible if chain.error]:
        chains.fallible.remove(chain)
        output.prompt_logprobs_dict = {**output.prompt_logprobs_dict, _FAILED + chain.id: None}


def extend(module: ModuleType) -> None:
    def start(init: Any, scheduler: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        scheduler.samplerkit_to_close = set()
        # Numba takes a second and 100 MB, which a server that may never need it is spared.
        if configuration(args[0] if args else next(iter(kwargs.values()))):
            find_loop([0] * 64)

    def add(add_request: Any, scheduler: Any, args: Any, kwargs: Any) -> Any:
        request = args[0] if args else kwargs["request"]
        if wanted := chains.guard_of(request.sampling_params):
            guard(module, scheduler, request, wanted["table"], wanted["as_length"])
        return add_request(*args, **kwargs)

    def next_turn(update_session: Any, scheduler: Any, args: Any, kwargs: Any) -> Any:
        """With streaming input, each turn makes the output so far part of the prompt."""
        result = update_session(*args, **kwargs)
        session = args[0]
        session.samplerkit_due = sys.maxsize
        if wanted := chains.guard_of(session.sampling_params):
            guard(module, scheduler, session, wanted["table"], wanted["as_length"])
        return result

    def update(update_from_output: Any, scheduler: Any, args: Any, kwargs: Any) -> Any:
        output = args[1] if len(args) > 1 else kwargs["model_runner_output"]
        if failed := {key for key in output.prompt_logprobs_dict if key.startswith(_FAILED)}:
            _extend_check_stop(module)
            for request in scheduler.requests.values():
                if _FAILED + chains.id_of(request.sampling_params) in failed:
                    request.samplerkit_guard, request.samplerkit_due = None, 0
        outputs = update_from_output(*args, **kwargs)
        while scheduler.samplerkit_to_close:
            request = scheduler.samplerkit_to_close.pop()
            # One that has just been preempted is closed once it runs again.
            if request.status.name == "RUNNING":
                request.samplerkit_guard.close(request, outputs)
        return outputs

    for name, wrapper in [
        ("__init__", start),
        ("add_request", add),
        ("_update_request_as_session", next_turn),
        ("update_from_output", update),
    ]:
        wrapt.wrap_function_wrapper(module, f"Scheduler.{name}", wrapper)


def guard(
    module: ModuleType, scheduler: Any, request: Any, table: Any, as_length: bool = False
) -> None:
    _extend_check_stop(module)
    request.samplerkit_guard, request.samplerkit_due = _Guard(scheduler, request, table), 0
    # The Python front end changes the reason itself, once its metrics have counted it.
    if as_length and hasattr(scheduler, "samplerkit_front_end"):
        request.samplerkit_guard.status = "FINISHED_LENGTH_CAPPED"


class _Guard:
    status = "FINISHED_REPETITION"

    def __init__(self, scheduler: Any, request: Any, table: Any) -> None:
        rules, least = WatchRules.restore(table), request.sampling_params.min_tokens
        self._watch = Watch(rules, request.prompt_token_ids or (), request.max_tokens, least)
        self._scheduler = scheduler

    def ends(self, request: Any) -> bool:
        verdict = self._watch.look(request._output_token_ids)
        if isinstance(verdict, Write):
            if thinking.room(self._scheduler, request, verdict.tokens) < len(verdict.tokens):
                self._watch.not_written(verdict)
                return self.ends(request)
            self._write = verdict
            self._scheduler.samplerkit_to_close.add(request)
        request.samplerkit_due = self._watch.due
        return isinstance(verdict, End)

    def close(self, request: Any, outputs: dict[int, Any]) -> None:
        thinking.close(self._scheduler, request, list(self._write.tokens), outputs)
        self._watch.written(self._write)


@cache
def _extend_check_stop(module: ModuleType) -> None:
    """It runs for each token of each request, so it is left alone until there is a need."""
    stock, statuses = module.check_stop, module.RequestStatus
    # The length of output from which a request needs our attention.
    module.Request.samplerkit_due = sys.maxsize

    def check_stop(request: Any, max_model_len: int) -> Any:
        if len(request._output_token_ids) < request.samplerkit_due:
            return stock(request, max_model_len)
        if request.samplerkit_guard is None:
            request.status, request.resumable = statuses.FINISHED_ERROR, False
        elif not stock(request, max_model_len):
            if not request.samplerkit_guard.ends(request):
                return False
            request.status = statuses[request.samplerkit_guard.status]
            request.stop_reason = chains.LOOPED
        return True

    vars(module)["check_stop"] = check_stop
