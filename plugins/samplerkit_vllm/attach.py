"""Where the plugin hooks into the engine's front end. Each hook waits for its module's import."""

import copy
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

import wrapt

from samplerkit.errors import SettingsError
from samplerkit_vllm import http, ticket
from samplerkit_vllm.admission import Admission, skip_defaults
from samplerkit_vllm.engine import Engine

logger = logging.getLogger("vllm.samplerkit")

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Original = Callable[..., Any]
Wrapper = Callable[[Original, Any, Arguments, Keywords], Any]


@cache
def attach(engine: Engine) -> None:
    hook = partial(wrap_on_import, engine)
    hook("v1.engine.input_processor", "InputProcessor.__init__", partial(_start_admission, engine))
    hook("v1.engine.input_processor", "InputProcessor.process_inputs", partial(_admit, engine))
    hook("v1.engine.parallel_sampling", "ParentRequest.get_child_info", _number_child)
    hook(
        "entrypoints.generate.beam_search.offline",
        "BeamSearchOfflineMixin.beam_search",
        _without_defaults,
    )
    hook("entrypoints.llm", "LLM.chat", _chat)
    hook("entrypoints.llm", "LLM.enqueue_chat", _chat)
    hook(*engine.adds_routes, _add_routes)
    for module, request, takes_defaults, has_beams in [
        ("openai.completion", "CompletionRequest", True, True),
        ("openai.chat_completion", "ChatCompletionRequest", True, True),
        ("openai.responses", "ResponsesRequest", True, False),
        ("speech_to_text.transcription", "TranscriptionRequest", False, True),
        ("speech_to_text.translation", "TranslationRequest", False, True),
    ]:
        module = f"entrypoints.{module}.protocol"
        hook(module, f"{request}.to_sampling_params", partial(_http_params, engine, takes_defaults))
        if has_beams:
            hook(module, f"{request}.to_beam_search_params", partial(_http_beams, engine))


def is_attached() -> bool:
    return attach.cache_info().currsize > 0


def wrap_on_import(engine: Engine, module_name: str, name: str, wrapper: Wrapper) -> None:
    def wrap(module: ModuleType) -> None:
        try:
            wrapt.wrap_function_wrapper(module, name, wrapper)
        except AttributeError:
            logger.warning(
                "samplerkit does not know this engine: %s has no %s", module.__name__, name
            )

    wrapt.register_post_import_hook(wrap, f"{engine.package}.{module_name}")


@contextmanager
def _refusing(engine: Engine) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise engine.refusal(str(error)) from None


def _start_admission(
    engine: Engine, init: Original, processor: Any, args: Arguments, kwargs: Keywords
) -> None:
    init(*args, **kwargs)
    admission = Admission(
        engine, getattr(processor, f"{engine.package}_config"), processor.tokenizer
    )
    processor.samplerkit_admission = Admission.current = admission


def _admit(
    engine: Engine, process: Original, processor: Any, args: Arguments, kwargs: Keywords
) -> Any:
    def split(request_id: str, prompt: Any, params: Any, *rest: Any, **more: Any) -> Any:
        if not hasattr(params, "extra_args"):
            return process(request_id, prompt, params, *rest, **more)
        admission: Admission = processor.samplerkit_admission
        embedded = isinstance(prompt, Mapping) and prompt.get("prompt_embeds") is not None
        with _refusing(engine):
            params, settings = admission.admit(params, embedded)
            request = process(request_id, prompt, params, *rest, **more)
            if settings is not None:
                admission.stamp(request, settings)
        return request

    return split(*args, **kwargs)


def _number_child(child_info: Original, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    request_id, params = child_info(*args, **kwargs)
    if ticket.has_ticket(params):
        # Unseeded children share one object.
        params = copy.copy(params)
        ticket.number_child(params, args[0] if args else kwargs["index"])
    return request_id, params


def _without_defaults(call: Original, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    token = skip_defaults.set(True)
    try:
        return call(*args, **kwargs)
    finally:
        skip_defaults.reset(token)


def _chat(chat: Original, llm: Any, args: Arguments, kwargs: Keywords) -> Any:
    if inspect.signature(chat).bind(*args, **kwargs).arguments.get("tools"):
        return _without_defaults(chat, llm, args, kwargs)
    return chat(*args, **kwargs)


def _add_routes(register: Original, _: Any, args: Arguments, kwargs: Keywords) -> None:
    from samplerkit_vllm import front_ends

    app = inspect.signature(register).bind(*args, **kwargs).arguments["app"]
    http.note_http()
    front_ends.before_routes(app)
    register(*args, **kwargs)
    front_ends.after_routes(app)


def _http_params(
    engine: Engine,
    takes_defaults: bool,
    convert: Any,
    request: Any,
    args: Arguments,
    kwargs: Keywords,
) -> Any:
    from samplerkit_vllm.front_ends import ban_tokens

    model_defaults = args[1] if len(args) > 1 else kwargs.get("default_sampling_params")
    with _refusing(engine):
        params = http.sampling_params(
            engine,
            request,
            lambda changed: convert.__func__(changed, *args, **kwargs),
            model_defaults or {},
            takes_defaults,
        )
        ban_tokens(request, params)
        engine.complete_params(request, params)
    return params


def _http_beams(
    engine: Engine, convert: Original, request: Any, args: Arguments, kwargs: Keywords
) -> Any:
    with _refusing(engine):
        http.refuse_with_beams(engine, request)
    return convert(*args, **kwargs)
