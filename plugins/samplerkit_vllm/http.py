"""Admission of an HTTP request, before the engine makes its parameters.

Later, a temperature above 2 has been refused, generation_config.json looks as if it had been sent,
and a stream has begun.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any

from samplerkit import SettingsError
from samplerkit.engine import NEUTRAL, Capabilities, Plan, Request, forwarded, settings_in
from samplerkit.engine.http import exchange, report
from samplerkit.engine.wiring import Call
from samplerkit_vllm import payload
from samplerkit_vllm.engine import HTTP, Engine, configuration
from samplerkit_vllm.front_end import Admitted, FrontEnd, front_end_of, ticket_for, without_settings
from samplerkit_vllm.routes import Route, route_of

_SAMPLERS = frozenset({*NEUTRAL, "seed"})


@contextmanager
def add_routes(engine: Engine, call: Call) -> Iterator[None]:
    from samplerkit_vllm import web_app

    app = call["app"]
    arguments = getattr(app.state, "args", None)
    engine.tool_parser = getattr(arguments, "tool_call_parser", None)
    if configuration(arguments) is not None and (fault := engine.fault(HTTP)):
        raise SettingsError(f"samplerkit in --additional-config cannot be used with {fault}")
    web_app.before_routes(app, engine)
    yield
    web_app.after_routes(app)


@asynccontextmanager
async def admit(engine: Engine, call: Call) -> AsyncIterator[None]:
    """Every handler awaits this call first, under other web apps and in `run-batch` too."""
    yield
    handler, request = call.instance, call["request"]
    front = front_end_of(getattr(handler.models, "input_processor", None))
    if front is not None and call.result is None and (route := route_of(handler, request)):
        front.serves_http = True
        with engine.refusing():
            await admit_on(route, front, handler, request)


async def admit_on(route: Route, front: FrontEnd, handler: Any, request: Any) -> None:
    """Leaves the request with the engine's share of its fields, and a ticket for its plan."""
    engine = front.engine
    if route == Route() and not (front.has_policy or _may_ask(engine, request)):
        report(front.plain_plan)
        return
    if route.takes_params:
        owner, xargs = request.sampling_params, "extra_args"
        fields, capabilities, facts = front.read_params(owner)
    else:
        owner, xargs = request, engine.xargs
        fields, capabilities, facts = _read(route, front, handler, request)
    ends = {*front.end_ids, *(getattr(owner, "stop_token_ids", None) or ())}
    plan = await front.server.admit(fields, capabilities, facts, end_ids=ends)
    if facts.beams:
        return
    theirs = without_settings(getattr(owner, xargs, None), plan)
    if route.renders:
        _set_budget(request, plan)
        setattr(owner, xargs, theirs | plan.fields() or None)
    else:
        admitted = Admitted(plan, facts.calls, hides_cause=route.converts)
        setattr(owner, xargs, theirs | {payload.TICKET: ticket_for(request, admitted)})
    if not route.takes_params:
        _set_native_fields(engine, request, plan.engine, is_forwarded=route.renders)
    report(plan)


def _may_ask(engine: Engine, request: Any) -> bool:
    return bool(request.model_extra or getattr(request, engine.xargs, None) or engine.own_fields)


def _read(
    route: Route, front: FrontEnd, handler: Any, request: Any
) -> tuple[Mapping[str, Any], Capabilities, Request]:
    current, declared = exchange.get(), type(request).model_fields.keys()
    body = current.body if current else {}
    dropped = {}
    if route.converts:
        dropped = {name: body[name] for name in body.keys() - request.model_fields_set}
        if getattr(request, "thinking_token_budget", None) is not None:
            dropped.pop("thinking", None)
    # Other routes' fields are accepted too, but the engine does nothing with them.
    heeded = {name: getattr(request, name, None) for name in request.model_fields_set & declared}
    if "prompt" in body and body.get("max_tokens") is None:
        heeded.pop("max_tokens", None)  # The engine has filled in 16, as if it had been sent.
    if not hasattr(request, "to_beam_search_params"):
        heeded.pop("use_beam_search", None)
    facts = Request.of(
        heeded,
        extra=payload.refuse_reserved(getattr(request, front.engine.xargs, None)),
        model_defaults=getattr(handler, "default_sampling_params", None) or {},
        most_tokens=getattr(handler, "override_max_tokens", None),
        takes_defaults=route.is_covered,
    )
    fields = _sent_fields(front.engine, request, dropped)
    usual = front.capabilities(request, facts.has_grammar)
    if facts.beams:
        # The engine's beam search ranks raw logprobs, and would drop our settings unseen.
        ours = {name: fields[name] for name in fields.keys() - {*usual.own_fields}}
        beams = Capabilities(no_chain="beam search", own_samplers=usual.own_samplers)
        return ours, beams, replace(facts, model_defaults={})
    unheeded = (_SAMPLERS - declared) | (_SAMPLERS & dropped.keys())
    if "thinking_token_budget" not in declared:
        unheeded |= {"thinking_token_budget"}
    return fields, replace(usual, own_fields={*usual.own_fields} - unheeded), facts


def _sent_fields(engine: Engine, request: Any, dropped: Mapping[str, Any]) -> Mapping[str, Any]:
    declared = type(request).model_fields.keys()
    forked = engine.own_fields.keys() & declared & request.model_fields_set
    names = [*sorted(forked | (_SAMPLERS & declared)), "logit_bias"]
    known = {name: getattr(request, name, None) for name in names}
    # Some releases fill in a penalty of 0, which must not override a policy's.
    for name in (NEUTRAL.keys() & known.keys()) - request.model_fields_set:
        if known[name] == NEUTRAL[name]:
            del known[name]
    return engine.translate({**(request.model_extra or {}), **known, **dropped})


def _set_native_fields(
    engine: Engine, request: Any, values: Mapping[str, Any], is_forwarded: bool
) -> None:
    """Set what the engine is to apply, so that it refuses no value which the chain applies."""
    if values:
        present = {*type(request).model_fields, *(request.model_extra or ())}
        for name, value in {**values, **engine.own_fields}.items():
            if name in present:
                setattr(request, name, value)
    if is_forwarded:
        for name in settings_in(request.model_extra or {}):
            del request.model_extra[name]


def _set_budget(request: Any, plan: Plan) -> None:
    for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
        if name in type(request).model_fields:
            setattr(request, name, plan.budget("max_tokens", getattr(request, name)))


@contextmanager
def convert(engine: Engine, call: Call) -> Iterator[None]:
    """A render server, or a program with handlers of its own, converts a request that nothing has
    admitted. Its settings then go into the parameters, for whichever engine gets those.
    """
    request, current, ours = call.instance, exchange.get(), dict[str, Any]()
    if not _may_ask(engine, request):
        yield
        return
    has_ticket = payload.TICKET in (getattr(request, engine.xargs, None) or ())
    with engine.refusing():
        if not (has_ticket or (current and current.plan)):
            ours = forwarded(_sent_fields(engine, request, {}), engine.capabilities(None))
        # The engine must refuse no value that is ours to apply.
        neutral = {name: NEUTRAL[name] for name in NEUTRAL.keys() & ours.keys()}
        with _changed(request, neutral | dict(engine.own_fields) if ours else {}):
            yield
        engine.complete_params(request, call.result)
    if ours and getattr(request, "tools", None):
        ours["tool_choice"] = "auto"
    if ours:
        call.result.extra_args = ours | (call.result.extra_args or {})


@contextmanager
def _changed(request: Any, values: Mapping[str, Any]) -> Iterator[None]:
    """The request is its caller's, so it is put back as it was."""
    fields = vars(request)
    before = {name: fields[name] for name in values.keys() & fields.keys()}
    fields.update({name: values[name] for name in before})
    try:
        yield
    finally:
        fields.update(before)
