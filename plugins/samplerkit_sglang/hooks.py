"""Every function of the engine that the plugin relies on, in the order in which a request meets it.

If one does not fit a release, none is used: settings are refused, and a policy stops the start.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import wrapt

from samplerkit import SettingsError
from samplerkit.engine import NEUTRAL, load_policy, settings_in
from samplerkit.engine.wiring import Call, Hook, Wiring, imported_later

logger = logging.getLogger("sglang.samplerkit")


def _hook(place: str, parameters: str, around: str | None = None) -> Hook:
    module, name = place.split(":")
    run = None if around is None else imported_later(f"samplerkit_sglang.{around}")
    return Hook(f"srt.{module}", name, tuple(parameters.split()), ("samplerkit",), run)


_MANAGER = "managers.tokenizer_manager:TokenizerManager"
_BODY = "entrypoints.http_server:ORJSONRequest.json"
_SAMPLING = "logits_output sampling_info return_logprob logprob_logits"
_HOOKS = [
    _hook(f"{_MANAGER}.__init__", "", "front_end:start"),
    _hook(_BODY, "", "http:admit_body"),
    _hook(f"{_MANAGER}._create_tokenized_object", "obj", "front_end:add_order"),
    _hook("managers.tokenizer_manager:sock_send", "socket obj", "transport:send"),
    _hook("managers.data_parallel_controller:sock_send", "socket obj", "transport:send"),
    _hook("managers.scheduler:Scheduler.__init__", "", "scheduler:start"),
    _hook("managers.scheduler:Scheduler._create_generation_req", "", "scheduler:receive"),
    _hook("sampling.sampling_batch_info:SamplingBatchInfo.set_launch_state", "reqs", "stage:add"),
    _hook("layers.sampler:Sampler.forward", _SAMPLING, "stage:draw"),
    _hook("sampling.sampling_pipeline:VerifyStep.adjust", "logits_output", "stage:draw_for_drafts"),
    # `scheduler.Followed` overrides these three.
    _hook("managers.req:Req.update_finish_state", "new_accepted_len"),
    _hook("managers.req:Req._stop_match_tail_len", "new_accepted_len"),
    _hook("managers.req:Req.tail_str", "new_accepted_len"),
    _hook(f"{_MANAGER}._handle_abort_finish_reason", "out state", "front_end:finish"),
]
_WIRING = Wiring("sglang", _HOOKS)


@cache
def misfit() -> str | None:
    """From the engine's source alone, so that each of its processes and `doctor` find the same."""
    reasons = [reason for _, reason in _WIRING.misfits_in_source()]
    return f"this release of SGLang, in which {reasons[0]}" if reasons else None


def attach(config: str | None) -> None:
    from sglang.srt.environ import envs

    fault = misfit() or ("the Rust front end" if envs.SGLANG_RUST_SERVER.get() else None)
    if config and fault:
        raise SettingsError(f"a policy cannot be used with {fault}")
    if config:
        load_policy(config)
    if fault:
        logger.warning("samplerkit's settings cannot be used with %s", fault)
    wiring = Wiring("sglang", [_hook(_BODY, "", "hooks:refuse_settings")]) if fault else _WIRING

    # The engine applies other plugins' hooks next, and one of those could replace ours.
    @wrapt.patch_function_wrapper("sglang.srt.plugins.hook_registry", "HookRegistry.apply_hooks")
    def attach_last(apply_hooks: Any, *_: Any) -> None:
        apply_hooks()
        wiring.attach()


def require_hooks() -> None:
    """Another plugin may have changed a function from what its source says."""
    if fault := _WIRING.fault("samplerkit", load=False):
        raise SettingsError(f"samplerkit cannot be used with {fault}")


@asynccontextmanager
async def refuse_settings(call: Call) -> AsyncIterator[None]:
    """Most routes would drop them in silence."""
    from fastapi import HTTPException

    yield
    ours = settings_in(call.result) if isinstance(call.result, dict) else {}
    if names := [name for name in ours if name not in (*NEUTRAL, "seed")]:
        raise HTTPException(400, f"{', '.join(names)} cannot be used with {misfit()}")
