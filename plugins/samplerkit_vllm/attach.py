"""Where the plugin hooks into the engine. Each hook waits for its module's import."""

import copy
import inspect
import logging
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import ModuleType
from typing import Any

import wrapt

from samplerkit.engine import Request
from samplerkit_vllm import chains, finish_reasons, front_end, rust_front_end, scheduler
from samplerkit_vllm.engine import Engine


@cache
def attach(engine: Engine) -> None:
    hook = partial(wrap_on_import, engine)
    hook("v1.engine.input_processor", "InputProcessor.__init__", partial(_start, engine))
    hook("v1.engine.input_processor", "InputProcessor.process_inputs", _admit)
    hook("v1.engine.parallel_sampling", "ParentRequest.get_child_info", _number_child)
    hook("v1.outputs", "ModelRunnerOutput.__init__", scheduler.report_failures)
    on_import(engine, "v1.core.sched.scheduler", scheduler.extend)
    hook("v1.core.sched.scheduler", "Scheduler.__init__", partial(rust_front_end.start, engine))
    hook("v1.engine.core", "EngineCore.preprocess_add_request", rust_front_end.admit)
    hook("v1.engine.output_processor", "OutputProcessor.add_request", finish_reasons.as_length)
    chat = "entrypoints.openai.chat_completion.serving"
    on_import(engine, chat, finish_reasons.keep_over_tool_calls)
    hook("entrypoints.generate.beam_search.offline", "BeamSearchOfflineMixin.beam_search", _beams)
    hook("entrypoints.llm", "LLM.chat", _chat)
    hook("entrypoints.llm", "LLM.enqueue_chat", _chat)
    hook("entrypoints.serve.engine.serving", "BaseServing._check_model", _admit_http)
    hook(*engine.adds_routes, _add_routes)
    for module, request in [
        ("openai.completion", "CompletionRequest"),
        ("openai.chat_completion", "ChatCompletionRequest"),
        ("openai.responses", "ResponsesRequest"),
        ("speech_to_text.transcription", "TranscriptionRequest"),
        ("speech_to_text.translation", "TranslationRequest"),
    ]:
        module = f"entrypoints.{module}.protocol"
        hook(module, f"{request}.to_sampling_params", partial(_http_params, engine))
        if request != "ResponsesRequest":
            hook(module, f"{request}.to_beam_search_params", partial(_http_beams, engine))


def is_attached() -> bool:
    return attach.cache_info().currsize > 0


def on_import(engine: Engine, module_name: str, change: Callable[[ModuleType], object]) -> None:
    def attempt(module: ModuleType) -> None:
        try:
            change(module)
        except AttributeError as error:
            message = "samplerkit does not know this engine: in %s, %s"
            logging.getLogger("vllm.samplerkit").warning(message, module.__name__, error)

    wrapt.register_post_import_hook(attempt, f"{engine.package}.{module_name}")


def wrap_on_import(engine: Engine, module: str, name: str, wrapper: Callable[..., Any]) -> None:
    on_import(engine, module, lambda found: wrapt.wrap_function_wrapper(found, name, wrapper))


def _start(engine: Engine, init: Any, processor: Any, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    processor.samplerkit = front_end.FrontEnd(engine, processor)


def _admit(process: Any, processor: Any, args: Any, kwargs: Any) -> Any:
    def admit(request_id: str, prompt: Any, params: Any, *rest: Any, **more: Any) -> Any:
        if not hasattr(params, "extra_args"):
            return process(request_id, prompt, params, *rest, **more)
        front: front_end.FrontEnd = processor.samplerkit
        embedded = isinstance(prompt, Mapping) and prompt.get("prompt_embeds") is not None
        with front.engine.refusing():
            plan, as_length, _ = front.admit(params, embedded)
            request = process(request_id, prompt, front.engines_share(params, plan), *rest, **more)
            front_end.add_chain_and_guard(request, plan, as_length)
        return request

    return admit(*args, **kwargs)


def _number_child(child_info: Any, _: Any, args: Any, kwargs: Any) -> Any:
    request_id, params = child_info(*args, **kwargs)
    if chains.has_chain(params):
        # Unseeded children share one object.
        params = copy.copy(params)
        chains.number_child(params, args[0] if args else kwargs["index"])
    return request_id, params


def _offline(body: Mapping[str, Any], call: Callable[[], Any]) -> Any:
    token = front_end.offline_call.set(Request.of(body))
    try:
        return call()
    finally:
        front_end.offline_call.reset(token)


def _beams(search: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return _offline({"use_beam_search": True}, partial(search, *args, **kwargs))


def _chat(chat: Any, _: Any, args: Any, kwargs: Any) -> Any:
    arguments = inspect.signature(chat).bind(*args, **kwargs).arguments
    return _offline(arguments, partial(chat, *args, **kwargs))


async def _admit_http(check_model: Any, handler: Any, args: Any, kwargs: Any) -> Any:
    """Every handler awaits this call first, under other web apps and in `run-batch` too."""
    error, request = await check_model(*args, **kwargs), args[0] if args else kwargs["request"]
    front = getattr(getattr(handler.models, "input_processor", None), "samplerkit", None)
    front_end.admitted.set(None)
    if front is not None and error is None:
        front.serves_http = True
        generates = any(
            hasattr(request, f"to_{it}") for it in ("sampling_params", "chat_completion_request")
        )
        beams = getattr(request, "use_beam_search", 0) and hasattr(request, "to_beam_search_params")
        with front.engine.refusing():
            if generates and not beams:
                front_end.admitted.set(await front.admit_http(handler, request))
            elif getattr(getattr(request, "sampling_params", None), "extra_args", None):
                await front.admit_ahead(request.sampling_params)
    return error


def _add_routes(register: Any, _: Any, args: Any, kwargs: Any) -> None:
    from samplerkit_vllm import routes

    app = inspect.signature(register).bind(*args, **kwargs).arguments["app"]
    routes.before_routes(app)
    register(*args, **kwargs)
    routes.after_routes(app)


def _http_params(engine: Engine, convert: Any, request: Any, args: Any, kwargs: Any) -> Any:
    defaults = args[1] if len(args) > 1 else kwargs.get("default_sampling_params")
    with engine.refusing():
        return front_end.http_params(
            engine, request, lambda changed: convert.__func__(changed, *args, **kwargs), defaults
        )


def _http_beams(engine: Engine, convert: Any, request: Any, args: Any, kwargs: Any) -> Any:
    with engine.refusing():
        front_end.refuse_with_beams(engine, request)
    return convert(*args, **kwargs)
