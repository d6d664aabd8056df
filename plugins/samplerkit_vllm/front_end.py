"""The engine's `SamplingParams` and HTTP requests, to admission and back."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from samplerkit import SettingsError
from samplerkit.engine import NEUTRAL, Capabilities, Plan, Request, Vocabulary, admit, settings_in
from samplerkit.engine.http import Server, exchange, report
from samplerkit_vllm import chains
from samplerkit_vllm.engine import Engine, configuration
from samplerkit_vllm.finish_reasons import LACKING_REPETITION


class Admitted(NamedTuple):
    plan: Plan
    # Whether its route has no finish reason for a repetition.
    as_length: bool = False
    # Whether its route returns the parameters, and does not generate.
    renders: bool = False


# The HTTP request that is being handled, once admitted. A render server admits none this way.
admitted: ContextVar[Admitted | None] = ContextVar("samplerkit_admitted", default=None)
# What the offline call that is running says of its requests, which their parameters do not.
offline_call = ContextVar("samplerkit_offline_call", default=Request())  # noqa: B039


class FrontEnd:
    """One engine's policy and tokenizer."""

    def __init__(self, engine: Engine, processor: Any) -> None:
        self.engine, self.config = engine, getattr(processor, f"{engine.package}_config")
        generates = self.config.model_config.runner_type != "pooling"
        self.vocabulary = Vocabulary.if_readable(processor.tokenizer) if generates else None
        self.eos_id = getattr(processor.tokenizer, "eos_token_id", None)
        ends = getattr(processor, "generation_config_fields", {}).get("eos_token_id")
        ends = [self.eos_id, *(ends if isinstance(ends, list) else [ends])]
        self._end_ids = {end for end in ends if end is not None}
        self.serves_http = False
        logger = logging.getLogger(f"{engine.package}.samplerkit")
        try:
            self.server = Server(configuration(self.config), self.capabilities, logger)
        except SettingsError as error:
            raise SettingsError(f"samplerkit in --additional-config: {error}") from None

    def capabilities(self, request: Any = None) -> Capabilities:
        usual = self.engine.capabilities(self.config)
        described = self.engine.for_request(usual, self.config, request)
        return replace(described, tokenizer=self.vocabulary, eos_id=self.eos_id)

    async def admit_http(self, handler: Any, request: Any) -> Admitted:
        route, current = type(handler).__name__, exchange.get()
        # These two handlers make a chat request of theirs, and leave unknown fields behind.
        body = current.body if current and ("Anthropic" in route or "Cohere" in route) else {}
        dropped = {name: body[name] for name in body.keys() - request.model_fields_set}
        defaults = getattr(handler, "default_sampling_params", None)
        engine = self.capabilities(request)
        fields, engine, facts = read_http(self.engine, engine, request, defaults, dropped)
        if current and "prompt" in current.body and current.body.get("max_tokens") is None:
            # The engine has filled in 16, as if it had been sent.
            budgets = {name: it for name, it in facts.budgets.items() if name != "max_tokens"}
            facts = replace(facts, budgets=budgets)
        facts = replace(facts, most_tokens=getattr(handler, "override_max_tokens", None))
        ends = {*self._end_ids, *(getattr(request, "stop_token_ids", None) or ())}
        plan = await self.server.admit(fields, engine, facts, end_ids=ends)
        return Admitted(plan, any(name in route for name in LACKING_REPETITION), "Render" in route)

    async def admit_ahead(self, params: Any) -> None:
        """For a route whose client sends `SamplingParams`, which would be read on the loop."""
        ends = {*self._end_ids, *(params.stop_token_ids or ())}
        plan = await self.server.admit(*self._read(params, False), end_ids=ends)
        vars(params)["samplerkit"] = Admitted(plan)

    def admit(self, params: Any, has_embeddings: bool) -> Admitted:
        self.engine.check_own_samplers(params, self.config)
        earlier: Admitted | tuple[Any, Any] | None = vars(params).get("samplerkit")
        if earlier is not None and not isinstance(earlier, Admitted):
            # A program has converted an HTTP request itself, with none of the engine's handlers.
            fields, engine, request = read_http(self.engine, self.capabilities(params), *earlier)
            earlier = Admitted(admit(fields, self.server.policy(), engine, request))
        if earlier is not None:
            if not has_embeddings or earlier.plan.chain is None:
                return earlier
            plan = earlier.plan
            again = admit(plan.settings, {}, plan.capabilities, Request(has_embeddings=True))
            return earlier._replace(plan=replace(plan, engine=again.engine, chain=again.chain))
        fields, engine, request = self._read(params, has_embeddings)
        return Admitted(admit(fields, self.server.policy(), engine, request))

    def _read(
        self, params: Any, has_embeddings: bool
    ) -> tuple[Mapping[str, Any], Capabilities, Request]:
        # A value at its default cannot be told from one that was not given.
        unset = {**NEUTRAL, **self.engine.own_fields, "seed": None}
        budgets = _changed(params, {"max_tokens": 16, "thinking_token_budget": None})
        request = replace(
            offline_call.get(),
            extra=chains.refuse_reserved(params.extra_args),
            budgets={name: value for name, value in budgets.items() if value is not None},
            has_grammar=params.structured_outputs is not None,
            takes_defaults=not self.serves_http,
            ignores_eos=params.ignore_eos,
            has_embeddings=has_embeddings,
        )
        fields = self.engine.translate(_changed(params, unset) | {"logit_bias": params.logit_bias})
        return fields, self.capabilities(params), request

    def engines_share(self, params: Any, plan: Plan) -> Any:
        """A copy of the parameters, with only what the engine is to apply."""
        is_changed = plan.engine or plan.bans or plan.budgets or plan.ceilings
        theirs = _without_settings(params.extra_args, plan)
        # An offline engine has this front end whichever is wanted, and its core must know.
        if settings_in(theirs) or self.engine.wants_rust_front_end:
            theirs[chains.ADMITTED] = b""
        if not is_changed and theirs.keys() == (params.extra_args or {}).keys():
            return params
        params = params.clone()
        params.extra_args = theirs or None
        for name, value in (plan.engine and plan.engine | dict(self.engine.own_fields)).items():
            setattr(params, name, copy(value))
        _add_bans_and_budgets(params, plan)
        vars(params).pop("sampling_type", None)
        # The engine's own checks, which would otherwise fail later, where they stop its loop.
        params.__post_init__()
        return params


def add_chain_and_guard(request: Any, plan: Plan, as_length: bool) -> None:
    """For a request that the engine has processed: only then are its prompt and end ids known."""
    params, embeds = request.sampling_params, request.prompt_embeds
    if rules := plan.watch_rules(params.all_stop_token_ids):
        chains.put_guard(params, rules.export(), as_length)
    if plan.chain is None:
        return
    length = len(request.prompt_token_ids if embeds is None else embeds)
    chain = plan.start(length, params.all_stop_token_ids)
    if embeds is not None:
        is_token = getattr(request, "prompt_is_token_ids", None) or [False] * length
        chain.embedded = ~np.array(is_token, bool)
    chains.put(params, chain)


def read_http(
    engine: Engine, capabilities: Capabilities, request: Any, defaults: Any, dropped: Any = None
) -> tuple[Mapping[str, Any], Capabilities, Request]:
    """Admission comes before the engine makes its parameters. Later, a temperature above 2 has
    been refused, generation_config.json looks as if it had been sent, and a stream has begun.
    """
    declared = {*NEUTRAL, "seed"} & type(request).model_fields.keys()
    fields = _sent_fields(engine, request, [*sorted(declared), "logit_bias"], dropped)
    undeclared = {*NEUTRAL, "seed"} - (declared - (dropped or {}).keys())
    own_fields = {*capabilities.own_fields} - undeclared
    # Other routes' fields are accepted too, but the engine does nothing with them.
    heeded = request.model_fields_set & type(request).model_fields.keys()
    facts = Request.of(
        {name: getattr(request, name, None) for name in heeded},
        extra=chains.refuse_reserved(getattr(request, engine.xargs, None)),
        model_defaults=defaults or {},
        takes_defaults="Trans" not in type(request).__name__,  # Transcription and translation.
    )
    return fields, replace(capabilities, own_fields=own_fields), facts


def http_params(engine: Engine, request: Any, convert: Callable[[Any], Any], defaults: Any) -> Any:
    """`convert` is the engine's own way from an HTTP request to its parameters."""
    if (earlier := admitted.get()) is None:
        fields, any_engine, facts = read_http(engine, engine.capabilities(None), request, defaults)
        plan = admit(fields, {}, any_engine, facts)
    else:
        plan = earlier.plan
    values = {**plan.engine, **engine.own_fields} if plan.engine else {}
    if xargs := getattr(request, engine.xargs, None):
        values[engine.xargs] = _without_settings(xargs, plan)
    changes = {name: values[name] for name in values.keys() & type(request).model_fields}
    params = convert(request.model_copy(update=changes) if changes else request)
    _add_bans_and_budgets(params, plan)
    engine.complete_params(request, params)
    if earlier is None or earlier.renders:
        # As plain data, since these parameters go on to another server as JSON.
        params.extra_args = {**(params.extra_args or {}), **plan.fields()} or None
    vars(params)["samplerkit"] = earlier or (request, defaults)
    report(plan)
    return params


def refuse_with_beams(engine: Engine, request: Any) -> None:
    """The engine's beam search ranks raw logprobs, and would drop our settings unseen."""
    own = engine.capabilities(None)
    beams = Capabilities(no_chain="beam search", own_samplers=own.own_samplers)
    fields = {n: v for n, v in _sent_fields(engine, request, []).items() if n not in own.own_fields}
    admit(fields, {}, beams, Request(extra=getattr(request, engine.xargs, None) or {}))


def _add_bans_and_budgets(params: Any, plan: Plan) -> None:
    if plan.bans:
        # The engine's least bias, -100, would leave the token live.
        params.logit_bias = (params.logit_bias or {}) | dict.fromkeys(plan.bans, -math.inf)
    for name in {*plan.budgets, *plan.ceilings}:
        setattr(params, name, plan.budget(name, getattr(params, name)))


def _sent_fields(engine: Engine, request: Any, declared: list[str], dropped: Any = None) -> Any:
    forked = engine.own_fields.keys() & type(request).model_fields & request.model_fields_set
    known = {name: getattr(request, name, None) for name in [*sorted(forked), *declared]}
    return engine.translate({**(request.model_extra or {}), **known, **(dropped or {})})


def _changed(params: Any, unset: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: getattr(params, name, default) for name, default in unset.items()}
    return {name: value for name, value in given.items() if value != unset[name]}


def _without_settings(fields: Mapping[str, Any] | None, plan: Plan) -> dict[str, Any]:
    """So a processor of the engine's that reads the same keys, as DeepSeek-OCR's does, is idle."""
    ours = settings_in(fields or {}).keys() - plan.capabilities.own_samplers
    return {name: value for name, value in (fields or {}).items() if name not in ours}
