"""In the engine's scheduler: what the workers are sent, and each step's verdicts."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

from samplerkit.engine import draw_seed
from samplerkit.engine.scheduler import NEVER, Sender
from samplerkit.engine.wiring import Call
from samplerkit_vllm import payload
from samplerkit_vllm.engine import Engine
from samplerkit_vllm.follower import Follower
from samplerkit_vllm.rewriting import StepOutputs

# A worker's output has no field for a failure. So this and the chain's id go into
# `prompt_logprobs_dict`, where the engine looks up request ids only.
_FAILED = "samplerkit failed: "


class _State:
    """What the plugin keeps on a scheduler."""

    def __init__(self) -> None:
        self.tables = Sender()
        # The followers that have something to do once the engine has taken this step's tokens.
        self.busy: list[Follower] = []


@contextmanager
def send_to_workers(engine: Engine, call: Call) -> Iterator[None]:
    """A request counts as new each time that it starts, resumes, or begins another turn."""
    scheduler, chains = call.instance, []
    for new in call["scheduler_output"].scheduled_new_reqs:
        request = scheduler.requests[new.req_id]
        follow(engine, scheduler, request)
        if (carried := payload.payload_of(new.sampling_params)) is not None:
            new.sampling_params = payload.with_parcels(new.sampling_params, carried, {})
            if (chain := _chain_for(request, carried)) is not None:
                chains.append((new, carried, chain))
    if chains:
        stripped = _state_of(scheduler).tables.strip([chain for _, _, chain in chains])
        for (new, carried, _), chain in zip(chains, stripped, strict=True):
            new.sampling_params = payload.with_parcels(
                new.sampling_params, carried, {"chain": chain}
            )
    yield


def follow(engine: Engine, scheduler: Any, request: Any) -> None:
    """With streaming input, each turn has new parameters, and its prompt holds the last turn."""
    follower: Follower | None = getattr(request, "samplerkit", None)
    if follower is not None and follower.follows_this_turn():
        return
    carried = payload.payload_of(request.sampling_params)
    if carried is not None and "watch" in carried["parcels"]:
        _wrap_check_stop(engine.module("v1.core.sched.scheduler"))
        request.samplerkit = Follower(
            engine, scheduler, request, carried, _state_of(scheduler).busy
        )
    elif follower is not None:
        request.samplerkit, request.samplerkit_due = None, NEVER


def _chain_for(request: Any, carried: payload.Payload) -> dict[str, Any] | None:
    follower: Follower | None = getattr(request, "samplerkit", None)
    name, retry = ("chain", []) if follower is None else follower.chain_to_send()
    if (chain := carried["parcels"].get(name)) is None:
        return None
    # The engine gives each child of a seeded request the next seed. Unseeded ones share a key.
    seed = request.sampling_params.seed
    seed = draw_seed(chain["seed"], request.request_id) if seed is None else seed
    own = {"id": request.request_id, "seed": str(seed), "retry": retry}
    return chain | own | {"prompt_length": request.num_prompt_tokens}


@contextmanager
def report_failures(_: Engine, call: Call) -> Iterator[None]:
    """In a worker."""
    yield
    for chain in [chain for chain in payload.fallible if chain.error]:
        payload.fallible.remove(chain)
        output = call.instance
        output.prompt_logprobs_dict = {**output.prompt_logprobs_dict, _FAILED + chain.id: None}


@contextmanager
def carry_out(engine: Engine, call: Call) -> Iterator[None]:
    scheduler = call.instance
    for key in call["model_runner_output"].prompt_logprobs_dict:
        if key.startswith(_FAILED):
            _fail(engine, scheduler.requests.get(key.removeprefix(_FAILED).rpartition("/")[0]))
    yield
    if (state := vars(scheduler).get("samplerkit")) is not None and state.busy:
        outputs = StepOutputs(call.result)
        for follower in state.busy:
            follower.settle(outputs)
        state.busy.clear()
        outputs.commit()


def _fail(engine: Engine, request: Any) -> None:
    if request is not None:
        _wrap_check_stop(engine.module("v1.core.sched.scheduler"))
        request.samplerkit, request.samplerkit_due = None, 0


def _state_of(scheduler: Any) -> _State:
    if not hasattr(scheduler, "samplerkit"):
        scheduler.samplerkit = _State()
    state: _State = scheduler.samplerkit
    return state


@cache
def _wrap_check_stop(module: ModuleType) -> None:
    """A plain function, since any more would be felt at each token of each request."""
    stock = module.check_stop
    # The length of output from which a request needs our attention.
    module.Request.samplerkit_due = NEVER

    def check_stop(request: Any, *args: Any, **kwargs: Any) -> Any:
        if len(request._output_token_ids) < request.samplerkit_due:
            return stock(request, *args, **kwargs)
        if request.samplerkit is None:
            request.status, request.resumable = module.RequestStatus.FINISHED_ERROR, False
            return True
        return request.samplerkit.check(partial(stock, request, *args, **kwargs))

    def with_known_parameters(request: Any, max_model_len: int) -> Any:
        """Passing on `*args` would cost four times as much as the rest."""
        if len(request._output_token_ids) < request.samplerkit_due:
            return stock(request, max_model_len)
        return check_stop(request, max_model_len)

    are_known = [*inspect.signature(stock).parameters] == ["request", "max_model_len"]
    vars(module)["check_stop"] = with_known_parameters if are_known else check_stop
