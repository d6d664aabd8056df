"""Admission at the engine's input processor, which every request passes."""

from __future__ import annotations

import math
import secrets
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from samplerkit import SettingsError
from samplerkit.engine import NEUTRAL, Capabilities, Plan, Request, Vocabulary, admit, settings_in
from samplerkit.engine.http import Server, needs_watchers
from samplerkit.engine.scheduler import Calls
from samplerkit.engine.wiring import Call
from samplerkit_vllm import payload
from samplerkit_vllm.engine import ADMISSION, HTTP, OFFLINE_POLICY, WATCHERS, Engine, configuration


class Admitted(NamedTuple):
    plan: Plan
    calls: Calls = "none"
    hides_cause: bool = False
    is_from_rust: bool = False


# The HTTP requests that have been admitted, by their tickets, for as long as each lives.
_tickets: dict[str, Admitted] = {}
# What the offline call that is running says of its requests, which their parameters do not.
_offline_call = ContextVar("samplerkit_offline_call", default=Request())  # noqa: B039


def ticket_for(request: Any, admitted: Admitted) -> str:
    """Text, since the engine copies and validates a request's xargs again."""
    ticket = secrets.token_hex(16)
    _tickets[ticket] = admitted
    weakref.finalize(request, _tickets.pop, ticket)
    return ticket


class FrontEnd:
    """One engine's policy and tokenizer."""

    def __init__(self, engine: Engine, config: Any, tokenizer: Any, end_ids: Any = None) -> None:
        self.engine, self.config = engine, config
        generates = config.model_config.runner_type != "pooling"
        self.vocabulary = Vocabulary.if_readable(tokenizer) if generates else None
        self.eos_id = getattr(tokenizer, "eos_token_id", None)
        ends = [self.eos_id, *(end_ids if isinstance(end_ids, list) else [end_ids])]
        self.end_ids = {end for end in ends if end is not None}
        self.serves_http = False
        self.has_policy = configuration(config) is not None
        try:
            self.server = Server(configuration(config), self.capabilities, engine.logger)
            self._check_policy_fits()
            # For each request that asks for nothing, if there is no policy.
            self.plain_plan = admit({}, {}, self.capabilities())
        except SettingsError as error:
            raise SettingsError(f"samplerkit in --additional-config: {error}") from None

    def capabilities(self, request: Any = None, has_grammar: bool = False) -> Capabilities:
        """`request` is an HTTP request, or parameters."""
        usual = self.engine.capabilities(self.config, self.vocabulary, self.eos_id)
        return self.engine.for_request(usual, self.config, request, has_grammar)

    def admit(self, params: Any, has_embeddings: bool) -> Admitted:
        """An HTTP request has been admitted by its handler. Any other is admitted here."""
        self.engine.check_own_samplers(params, self.config)
        ticket = (params.extra_args or {}).get(payload.TICKET)
        if isinstance(ticket, str) and (admitted := _tickets.get(ticket)):
            plan = admitted.plan
            return admitted._replace(plan=plan.with_embeddings()) if has_embeddings else admitted
        fields, capabilities, request = self.read_params(params)
        request = replace(request, has_embeddings=True) if has_embeddings else request
        return Admitted(self.server.admit_now(fields, capabilities, request))

    def read_params(self, params: Any) -> tuple[Mapping[str, Any], Capabilities, Request]:
        # A value at its default cannot be told from one that was not given.
        unset = {**NEUTRAL, **self.engine.own_fields, "seed": None}
        budgets = _changed(params, {"max_tokens": 16, "thinking_token_budget": None})
        extra, call = payload.refuse_reserved(params.extra_args), _offline_call.get()
        request = Request(
            extra=extra,
            budgets={name: value for name, value in budgets.items() if value is not None},
            calls_tools=call.calls_tools or "tool_choice" in extra,
            beams=call.beams,
            has_grammar=params.structured_outputs is not None,
            takes_defaults=not self.serves_http,
            ignores_eos=params.ignore_eos,
        )
        fields = self.engine.translate(_changed(params, unset) | {"logit_bias": params.logit_bias})
        return fields, self.capabilities(params, request.has_grammar), request

    def _check_policy_fits(self) -> None:
        """A default guard is left out where a request rules it out, but not for a whole server."""
        if not self.has_policy:
            return
        faults = [self.engine.fault(need, load=False) for need in (ADMISSION, OFFLINE_POLICY)]
        if needs_watchers(self.server.policy()):
            faults.append(self.engine.fault(WATCHERS))
        # An offline engine imports no web server.
        if self.engine.is_imported("entrypoints.cli.serve"):
            faults.append(self.engine.fault(HTTP))
        if fault := next(filter(None, faults), None):
            raise SettingsError(f"this policy cannot be used with {fault}")


def front_end_of(processor: Any) -> FrontEnd | None:
    front = getattr(processor, "samplerkit", None)
    return front if isinstance(front, FrontEnd) else None


@contextmanager
def start(engine: Engine, call: Call) -> Iterator[None]:
    yield
    processor = call.instance
    end_ids = getattr(processor, "generation_config_fields", {}).get("eos_token_id")
    processor.samplerkit = FrontEnd(
        engine, engine.config_of(processor), processor.tokenizer, end_ids
    )


@contextmanager
def process(engine: Engine, call: Call) -> Iterator[None]:
    front, params, prompt = front_end_of(call.instance), call["params"], call["prompt"]
    if front is None or not hasattr(params, "extra_args") or _is_plain(front, params):
        yield
        return
    has_embeddings = isinstance(prompt, Mapping) and prompt.get("prompt_embeds") is not None
    with engine.refusing():
        admitted = front.admit(params, has_embeddings)
        call["params"] = params_for_engine(engine, params, admitted.plan)
        yield
        add_parcels(call.result, admitted)


def _is_plain(front: FrontEnd, params: Any) -> bool:
    engine = front.engine
    return not (params.extra_args or front.has_policy or engine.own_fields or engine.wants_rust)


@contextmanager
def _during(facts: Request) -> Iterator[None]:
    token = _offline_call.set(facts)
    try:
        yield
    finally:
        _offline_call.reset(token)


def note_tools(_: Engine, call: Call) -> Any:
    return _during(Request(calls_tools=bool(call["tools"])))


def note_beams(_: Engine, call: Call) -> Any:
    return _during(Request(beams=True))


def params_for_engine(engine: Engine, params: Any, plan: Plan) -> Any:
    """A copy of the parameters, with only what the engine is to apply."""
    theirs = without_settings(params.extra_args, plan)
    theirs.pop(payload.TICKET, None)
    # Settings for the engine's own samplers must not look as if they had missed admission. And an
    # offline engine has this front end whichever is wanted, which its core must know.
    if settings_in(theirs) or engine.wants_rust:
        theirs[payload.PAYLOAD] = payload.ADMITTED
    is_changed = plan.engine or plan.bans or plan.budgets or plan.ceilings
    if not is_changed and theirs.keys() == (params.extra_args or {}).keys():
        return params
    params = copy(params)
    params.extra_args = theirs or None
    if not is_changed:
        return params
    if plan.engine:
        for name, value in (plan.engine | dict(engine.own_fields)).items():
            setattr(params, name, copy(value))
    if plan.bans:
        # The engine's least bias, -100, would leave the token live.
        params.logit_bias = (params.logit_bias or {}) | dict.fromkeys(plan.bans, -math.inf)
    for name in {*plan.budgets, *plan.ceilings}:
        setattr(params, name, plan.budget(name, getattr(params, name)))
    vars(params).pop("sampling_type", None)
    # The engine's own checks, which would otherwise fail later, where they stop its loop.
    params.__post_init__()
    return params


def add_parcels(request: Any, admitted: Admitted) -> None:
    """For a request that the engine has processed: only then are its prompt and end ids known."""
    params, embeds, plan = request.sampling_params, request.prompt_embeds, admitted.plan
    parcels = {}
    if watch := plan.watch_parcel(params.all_stop_token_ids):
        parcels["watch"] = watch
    if plan.chain is not None:
        length = len(request.prompt_token_ids if embeds is None else embeds)
        chain = plan.start(length, params.all_stop_token_ids)
        if embeds is not None:
            is_token = getattr(request, "prompt_is_token_ids", None) or [False] * length
            chain.embedded = ~np.array(is_token, bool)
        if plan.rewinds:
            parcels["masking"] = chain.export()
            chain = chain.without_masking()
            parcels["retrying"] = chain.export()
        if not chain.recipe.is_idle:
            parcels["chain"] = chain.export()
    if parcels:
        payload.put(
            params,
            {
                **payload.ADMITTED,
                "parcels": parcels,
                "calls": admitted.calls,
                "hides_cause": admitted.hides_cause,
                "is_from_rust": admitted.is_from_rust,
            },
        )


def without_settings(fields: Mapping[str, Any] | None, plan: Plan) -> dict[str, Any]:
    """So a processor of the engine's that reads the same keys, as DeepSeek-OCR's does, is idle."""
    ours = settings_in(fields or {}).keys() - plan.capabilities.own_samplers
    return {name: value for name, value in (fields or {}).items() if name not in ours}


def _changed(params: Any, unset: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: getattr(params, name, default) for name, default in unset.items()}
    return {name: value for name, value in given.items() if value != unset[name]}
