"""Every function of the engine that the plugin relies on, in the order in which a request meets it.

If one does not fit a release, what needs it is refused, and plain requests stay as they are.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from samplerkit.engine.wiring import Hook, Wiring
from samplerkit_vllm import front_end, http, replies, rust_front_end, scheduler, transport
from samplerkit_vllm.engine import (
    ADMISSION,
    CHAINS,
    HTTP,
    OFFLINE_POLICY,
    SHARED_TABLES,
    WATCHERS,
    WRITING,
    Engine,
)


def hooks_of(engine: Engine) -> list[Hook]:
    def hook(place: str, parameters: str, needs: Iterable[str], around: Any = None) -> Hook:
        module, name = place.split(":")
        bound: Callable[..., Any] | None = around and partial(around, engine)
        return Hook(module, name, tuple(parameters.split()), tuple(needs), bound)

    return [
        # The web server.
        hook(engine.adds_routes, "app", [HTTP], http.add_routes),
        hook("entrypoints.serve.engine.serving:BaseServing._check_model",
             "request", [HTTP], http.admit),
        hook("entrypoints.openai.completion.protocol:CompletionRequest.to_sampling_params",
             "", [HTTP], http.convert),
        hook("entrypoints.openai.chat_completion.protocol:ChatCompletionRequest.to_sampling_params",
             "", [HTTP], http.convert),
        # Offline calls, whose parameters do not say that they have tools or are beams.
        hook("entrypoints.llm:LLM.chat", "tools", [OFFLINE_POLICY], front_end.note_tools),
        hook("entrypoints.llm:LLM.enqueue_chat", "tools", [OFFLINE_POLICY], front_end.note_tools),
        hook("entrypoints.generate.beam_search.offline:BeamSearchOfflineMixin.beam_search",
             "", [OFFLINE_POLICY], front_end.note_beams),
        # The front end.
        hook("v1.engine.input_processor:InputProcessor.__init__", "", [ADMISSION], front_end.start),
        hook("v1.engine.input_processor:InputProcessor.process_inputs",
             "prompt params", [ADMISSION], front_end.process),
        hook("v1.engine.output_processor:OutputProcessor.add_request",
             "request", [WATCHERS], replies.expect),
        hook("v1.engine.core_client:SyncMPClient._send_input",
             "request", [SHARED_TABLES], transport.send_to_core),
        hook("v1.engine.core_client:AsyncMPClient._send_input",
             "request engine", [SHARED_TABLES], transport.send_to_one_core),
        # The core.
        hook("v1.engine.core:EngineCore.preprocess_add_request",
             "request", [SHARED_TABLES], rust_front_end.receive),
        hook("v1.core.sched.scheduler:Scheduler._update_after_schedule",
             "scheduler_output", [CHAINS, WATCHERS], scheduler.send_to_workers),
        hook("v1.outputs:ModelRunnerOutput.__init__",
             "prompt_logprobs_dict", [CHAINS], scheduler.report_failures),
        hook("v1.core.sched.scheduler:Scheduler.update_from_output",
             "model_runner_output", [CHAINS, WATCHERS], scheduler.carry_out),
        # It runs for each token of each request, so it is wrapped only once there is a need.
        hook("v1.core.sched.scheduler:check_stop", "request", [CHAINS, WATCHERS]),
        hook("v1.core.sched.scheduler:Scheduler._preempt_request",
             "request timestamp drop_stale_output", [WRITING]),
        # And back in the front end.
        hook("v1.engine.output_processor:OutputProcessor.process_outputs",
             "engine_core_outputs", [WATCHERS], replies.deliver),
        *engine.own_hooks(),
    ]  # fmt: skip


def wiring_of(engine: Engine) -> Wiring:
    return Wiring(engine.package, hooks_of(engine))


def attach(engine: Engine) -> None:
    if engine.wiring is None:
        engine.wiring = wiring_of(engine)
        engine.wiring.attach()
