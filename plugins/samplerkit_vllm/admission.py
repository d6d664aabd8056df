"""Admission settles a request's settings in the front end, where it can still be refused."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from samplerkit.chain import Chain
from samplerkit.errors import SettingsError
from samplerkit.handover import NEUTRAL, Division, divide
from samplerkit.serving import Layer, is_setting, load_defaults, pick, resolve
from samplerkit.settings import Settings
from samplerkit.steps import active_steps
from samplerkit.token_rules import text_rules
from samplerkit.vocabulary import Vocabulary
from samplerkit_vllm import ticket
from samplerkit_vllm.engine import RUNNER_V1, RUNNER_V2, WITHOUT_PENALTIES, Engine

logger = logging.getLogger("vllm.samplerkit")

# The engine keeps a seed in an int64, and adds the child's number to it.
_LARGEST_SEED = 2**63 - 2**20

# Set around the offline calls that server-wide defaults must leave alone.
skip_defaults = ContextVar("samplerkit_skip_defaults", default=False)


class Admission:
    """One engine's defaults, tokenizer and limits."""

    # The engine that this process serves, for the HTTP layer, whose requests do not lead to it.
    current: ClassVar[Admission | None] = None

    def __init__(self, engine: Engine, config: Any, tokenizer: Any) -> None:
        self.defaults = configured_defaults(config)
        self.vocab_size: int = config.model_config.get_vocab_size()
        self.eos_id: int | None = getattr(tokenizer, "eos_token_id", None)
        # Over HTTP the defaults go in earlier, where tool calls, beams and speech can be told.
        self.serves_http = False
        self._engine, self._config = engine, config
        self._native = RUNNER_V2 if engine.uses_runner_v2(config) else RUNNER_V1
        self._vocabulary = _vocabulary(config, tokenizer)
        try:
            self.divide(resolve(self.defaults))
        except SettingsError as error:
            raise SettingsError(f"samplerkit's defaults: {error}") from None

    def divide(self, settings: Settings, has_embeddings: bool = False) -> Division:
        """Who runs what. Refuses what this engine cannot run."""
        # The engine's penalties would take each embedding for token 0.
        division = divide(settings, WITHOUT_PENALTIES if has_embeddings else self._native)
        if (settings.seed or 0) > _LARGEST_SEED:
            raise SettingsError(f"seed should be at most {_LARGEST_SEED}")
        if division.chain is None:
            return division
        steps = active_steps(division.chain)
        if mode := self._engine.mode_without_chains(self._config):
            raise SettingsError(f"{switched_on(division.chain)} cannot be used with {mode}")
        if steps[-1].stateful and (mode := mode_without_state(self._config)):
            raise SettingsError(f"{steps[-1].switches[0]} keeps state, which {mode} does not allow")
        if settings.dry_multiplier and settings.dry_sequence_breakers and not self._vocabulary:
            raise SettingsError("dry_sequence_breakers needs a tokenizer; or use dry_breaker_ids")
        return division

    def prepare(self, breakers: object) -> None:
        """Build the tables for these breakers, so that admitting their request is quick."""
        with suppress(SettingsError):
            strings = Settings(dry_sequence_breakers=breakers).dry_sequence_breakers
            if strings and self._vocabulary:
                text_rules(self._vocabulary, strings)

    def admit(self, params: Any, has_embeddings: bool) -> tuple[Any, Settings | None]:
        """The parameters for the engine, on a copy, and the settings for the chain."""
        extra_args = params.extra_args or {}
        if ticket.KEY in extra_args:
            raise SettingsError(f"{ticket.KEY} is reserved")
        engine = self._engine
        engine.check_own_samplers(params, self._config)
        asked = pick_for(engine, extra_args)
        skipped = self.serves_http or skip_defaults.get() or params.structured_outputs is not None
        defaults = {} if skipped else self.defaults
        # A neutral value cannot be told from one that was not given.
        forked = _changed(params, engine.own_fields)
        if not (asked or defaults or (forked and engine.hands_over_own_fields())):
            return params, None

        own = engine.translate(_changed(params, NEUTRAL) | forked | {"seed": params.seed})
        settings = resolve(defaults, pick(own), asked)
        division = self.divide(settings)
        if has_embeddings and division.chain is not None:
            division = self.divide(settings, has_embeddings)

        params = params.clone()
        for name, value in (division.engine | dict(engine.own_fields)).items():
            setattr(params, name, copy(value))
        params.seed = settings.seed
        params.extra_args = without_settings(extra_args) or None
        vars(params).pop("sampling_type", None)
        # The engine's own checks, which would otherwise fail later, where they stop its loop.
        params.__post_init__()
        return params, division.chain

    def stamp(self, request: Any, settings: Settings) -> None:
        """Give a processed request its chain. Only now are its prompt and its end ids known."""
        params, holes = request.sampling_params, _holes(request)
        length = len(request.prompt_token_ids if holes is None else holes)
        # Larger ids are breakers anyway, and would only widen the table that a GPU must hold.
        ids = tuple(token for token in settings.dry_breaker_ids if token < self.vocab_size)
        settings = settings.model_copy(update={"dry_breaker_ids": ids})
        chain = Chain(settings, self._vocabulary, length, params.all_stop_token_ids)
        ticket.issue(params, chain, holes)


def pick_for(engine: Engine, fields: Mapping[str, Any]) -> Layer:
    """Without the warning that a sampler has no effect, where the engine has that sampler."""
    return pick({key: value for key, value in fields.items() if key not in engine.own_samplers})


def without_settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if not is_setting(key)}


def configured_defaults(config: Any) -> Layer:
    extra = config.additional_config
    if not isinstance(extra, Mapping) or extra.get("samplerkit") is None:
        return {}
    try:
        return load_defaults(extra["samplerkit"])
    except SettingsError as error:
        raise SettingsError(f"samplerkit in --additional-config: {error}") from None


def switched_on(settings: Settings) -> str:
    """The fields that turn steps on, for a message."""
    changed = settings.model_dump(exclude_defaults=True)
    return ", ".join(n for step in active_steps(settings) for n in step.switches if n in changed)


def mode_without_state(config: Any) -> str | None:
    """The mode, if any, in which a worker does not see each of a request's draws."""
    if config.speculative_config is not None:
        return "speculative decoding"
    if getattr(config.parallel_config, "enable_batch_sharded_sampling", False):
        return "batch-sharded sampling"
    return None


def _changed(params: Any, defaults: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: getattr(params, name, default) for name, default in defaults.items()}
    return {name: value for name, value in given.items() if value != defaults[name]}


def _vocabulary(config: Any, tokenizer: Any) -> Vocabulary | None:
    if tokenizer is None or config.model_config.runner_type == "pooling":
        return None
    try:
        return Vocabulary.of(tokenizer)
    except Exception:
        # Whatever the tokenizer, installing this package must not keep the engine from starting.
        logger.exception("samplerkit cannot read this tokenizer, so DRY has no text breakers")
        return None


def _holes(request: Any) -> NDArray[np.bool_] | None:
    """The prompt's positions that came as embeddings. A worker reads those as token 0."""
    if request.prompt_embeds is None:
        return None
    if (is_token := getattr(request, "prompt_is_token_ids", None)) is not None:
        return ~np.array(is_token, bool)
    return np.ones(len(request.prompt_embeds), bool)
