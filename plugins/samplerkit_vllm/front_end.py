"""The engine's `SamplingParams` and HTTP requests, to admission and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from samplerkit import SettingsError
from samplerkit.engine import (
    NEUTRAL,
    Capabilities,
    Plan,
    Request,
    Vocabulary,
    admit,
    is_setting,
    load_defaults,
)
from samplerkit_vllm import chains
from samplerkit_vllm.engine import Engine

# The front end that is serving this HTTP request. A render server has none.
serving: ContextVar[FrontEnd | None] = ContextVar("samplerkit_serving", default=None)
# The name of that request's handler.
route = ContextVar("samplerkit_route", default="")
# What the offline call that is running says of its requests, which their parameters do not.
offline_call = ContextVar("samplerkit_offline_call", default=Request())  # noqa: B039


class FrontEnd:
    """One engine's defaults and tokenizer."""

    def __init__(self, engine: Engine, config: Any, tokenizer: Any) -> None:
        self.engine, self.config, self.defaults = engine, config, configured_defaults(config)
        generates = config.model_config.runner_type != "pooling"
        self.vocabulary = Vocabulary.if_readable(tokenizer) if generates else None
        self.eos_id = getattr(tokenizer, "eos_token_id", None)
        self.serves_http = False
        try:
            if self.defaults:
                admit({}, self.defaults, self.capabilities())
        except SettingsError as error:
            raise SettingsError(f"samplerkit's defaults: {error}") from None

    def capabilities(self) -> Capabilities:
        described = self.engine.capabilities(self.config)
        return replace(described, tokenizer=self.vocabulary, eos_id=self.eos_id)

    def serve_this_request(self) -> None:
        self.serves_http = True
        serving.set(self)

    def plan(self, params: Any, has_embeddings: bool) -> Plan:
        self.engine.check_own_samplers(params, self.config)
        plan: Plan | None = vars(params).get("samplerkit_plan")
        if plan is not None and not has_embeddings:
            return plan
        call = offline_call.get()
        request = Request(
            extra=chains.refuse_reserved(params.extra_args),
            must_copy=call.must_copy or params.structured_outputs is not None,
            takes_defaults=not (self.serves_http or "samplerkit_plan" in vars(params)),
            beams=call.beams,
            ignores_eos=params.ignore_eos,
            has_embeddings=has_embeddings,
        )
        # A neutral value cannot be told from one that was not given.
        neutral = {**NEUTRAL, **self.engine.own_fields, "seed": None}
        given = {
            n: value for n, off in neutral.items() if (value := getattr(params, n, off)) != off
        }
        return admit(self.engine.translate(given), self.defaults, self.capabilities(), request)

    def engines_share(self, params: Any, plan: Plan) -> Any:
        """A copy of the parameters, with only what the engine is to apply."""
        if plan.engine or any(map(is_setting, params.extra_args or ())):
            params = params.clone()
            params.extra_args = _without_settings(params.extra_args) or None
        if plan.engine:
            for name, value in (plan.engine | dict(self.engine.own_fields)).items():
                setattr(params, name, copy(value))
            vars(params).pop("sampling_type", None)
            # The engine's own checks, which would otherwise fail later, where they stop its loop.
            params.__post_init__()
        return params


def add_chain_and_guard(request: Any, plan: Plan, as_length: bool) -> None:
    """For a request that the engine has processed: only then are its prompt and end ids known."""
    params, embeds = request.sampling_params, request.prompt_embeds
    if table := plan.guard_table(params.all_stop_token_ids):
        chains.put_guard(params, table, as_length)
    if plan.chain is None:
        return
    length = len(request.prompt_token_ids if embeds is None else embeds)
    chain = plan.start(length, params.all_stop_token_ids)
    if embeds is not None:
        is_token = getattr(request, "prompt_is_token_ids", None) or [False] * length
        chain.embedded = ~np.array(is_token, bool)
    chains.put(params, chain)


def http_params(engine: Engine, request: Any, convert: Callable[[Any], Any], **facts: Any) -> Any:
    """`convert` is the engine's own way from an HTTP request to its parameters.

    Admission comes before it. Later, a temperature above 2 has been refused,
    generation_config.json looks as if it had been sent, and a stream has begun with a 200.
    """
    front, xargs = serving.get(), chains.refuse_reserved(getattr(request, engine.xargs, None))
    declared = [name for name in [*NEUTRAL, "seed"] if name in type(request).model_fields]
    fields = _sent_fields(engine, request, [*declared, "logit_bias"])
    extract = getattr(request, "extract_structured_outputs", None)
    body = dict(request) | ({"structured_outputs": extract()} if extract else {})
    capabilities = front.capabilities() if front else engine.capabilities(None)
    if undeclared := {*NEUTRAL, "seed"}.difference(declared):
        capabilities = replace(capabilities, own_fields={*capabilities.own_fields} - undeclared)
    defaults = front.defaults if front else {}
    plan = admit(fields, defaults, capabilities, Request.of(body, extra=xargs, **facts))

    if plan.engine:
        values = {**plan.engine, **engine.own_fields, engine.xargs: _without_settings(xargs)}
        changes = {name: values[name] for name in values.keys() & type(request).model_fields}
        params = convert(request.model_copy(update=changes))
    else:
        params = convert(request)
    # As plain data too, since a render server sends the parameters on as JSON.
    params.extra_args = {**_without_settings(params.extra_args), **plan.fields()} or None
    if plan.bans:
        # The engine's least bias, -100, would leave the token live.
        params.logit_bias = (params.logit_bias or {}) | dict.fromkeys(plan.bans, -math.inf)
    engine.complete_params(request, params)
    vars(params).update(samplerkit_plan=plan if front else None, samplerkit_route=route.get())
    return params


def refuse_with_beams(engine: Engine, request: Any) -> None:
    """The engine's beam search ranks raw logprobs, and would drop our settings unseen."""
    own = engine.capabilities(None)
    beams = Capabilities(no_chain="beam search", own_samplers=own.own_samplers)
    fields = {n: v for n, v in _sent_fields(engine, request, []).items() if n not in own.own_fields}
    admit(fields, {}, beams, Request(extra=getattr(request, engine.xargs, None) or {}))


def configured_defaults(config: Any) -> dict[str, Any]:
    extra = config.additional_config
    if not isinstance(extra, Mapping) or extra.get("samplerkit") is None:
        return {}
    try:
        return load_defaults(extra["samplerkit"])
    except SettingsError as error:
        raise SettingsError(f"samplerkit in --additional-config: {error}") from None


def _sent_fields(engine: Engine, request: Any, declared: list[str]) -> Mapping[str, Any]:
    forked = engine.own_fields.keys() & type(request).model_fields & request.model_fields_set
    known = {name: getattr(request, name, None) for name in [*sorted(forked), *declared]}
    return engine.translate({**(request.model_extra or {}), **known})


def _without_settings(fields: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (fields or {}).items() if not is_setting(name)}
