"""Settings in HTTP requests: top-level fields, `vllm_xargs` and the server's defaults.

They are settled before the engine builds its parameters. Later, a temperature above 2 has been
refused, generation_config.json looks as if it had been sent, and a stream has begun with a 200.
"""

from collections.abc import Callable, Mapping
from typing import Any

from samplerkit.errors import SettingsError
from samplerkit.handover import NEUTRAL, divide
from samplerkit.serving import Layer, pick, resolve
from samplerkit_vllm import ticket
from samplerkit_vllm.admission import Admission, pick_for, switched_on, without_settings
from samplerkit_vllm.engine import RUNNER_V2, Engine


def sampling_params(
    engine: Engine,
    request: Any,
    convert: Callable[[Any], Any],
    model_defaults: Mapping[str, Any],
    takes_defaults: bool,
) -> Any:
    """`convert` is the engine's own way from a request to its parameters."""
    admission = note_http()
    xargs = getattr(request, engine.xargs, None) or {}
    if ticket.KEY in xargs:
        raise SettingsError(f"{ticket.KEY} is reserved")
    defaults: Layer = {}
    if admission and admission.defaults and takes_defaults and not _must_copy(request):
        defaults = admission.defaults
    extra, asked = engine.translate(request.model_extra or {}), pick_for(engine, xargs)
    forked = _own_fields(engine, request)
    handed_over = forked and engine.hands_over_own_fields()
    if not (pick_for(engine, extra) or asked or defaults or handed_over):
        return convert(request)

    declared = [name for name in [*NEUTRAL, "seed"] if name in type(request).model_fields]
    settings = resolve(
        pick({name: model_defaults.get(name) for name in NEUTRAL}),
        defaults,
        pick_for(engine, {**extra, **forked} | {name: getattr(request, name) for name in declared}),
        asked,
    )
    division = admission.divide(settings) if admission else divide(settings, RUNNER_V2)
    theirs = {**division.engine, **engine.own_fields, "seed": settings.seed}
    changes = {name: theirs[name] for name in [*declared, *forked]}
    changes[engine.xargs] = without_settings(xargs)
    params = convert(request.model_copy(update=changes))
    # Plain data that admission reads again, since a render server sends it on as JSON.
    ours = settings.model_dump(mode="json", exclude_defaults=True)
    params.extra_args = {**(params.extra_args or {}), **ours} or None
    return params


def refuse_with_beams(engine: Engine, request: Any) -> None:
    """The engine's beam search ranks raw logprobs, and would drop our settings unseen."""
    note_http()
    fields = dict(engine.translate(request.model_extra or {}))
    if engine.hands_over_own_fields():
        fields |= _own_fields(engine, request)
    xargs = getattr(request, engine.xargs, None) or {}
    settings = resolve(pick_for(engine, fields), pick_for(engine, xargs))
    if names := switched_on(settings):
        raise SettingsError(f"{names} cannot be used with beam search")


def note_http() -> Admission | None:
    if Admission.current is not None:
        Admission.current.serves_http = True
    return Admission.current


def _own_fields(engine: Engine, request: Any) -> Mapping[str, Any]:
    """Those of a fork's sampler fields that this kind of request declares, and that were sent."""
    sent = engine.own_fields.keys() & type(request).model_fields & request.model_fields_set
    return engine.translate({name: getattr(request, name) for name in sorted(sent)})


def _must_copy(request: Any) -> bool:
    """Tool calls and structured output repeat names and punctuation, and must be free to."""
    if getattr(request, "tools", None) and getattr(request, "tool_choice", None) != "none":
        return True
    extract = getattr(request, "extract_structured_outputs", None)
    return (extract() if extract else getattr(request, "structured_outputs", None)) is not None
