"""What the plugin must know about vLLM. A fork overrides what it has changed."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar

from samplerkit import SettingsError
from samplerkit.engine import NEUTRAL, Capabilities, Native, Vocabulary, within
from samplerkit.engine.wiring import Hook, Wiring
from samplerkit_patches import is_applied
from samplerkit_vllm import SUPPORTED

# What the hooks are needed for.
ADMISSION = "any setting"
HTTP = "settings and a policy over HTTP"
OFFLINE_POLICY = "a policy"
CHAINS = "samplers that the engine lacks"
WATCHERS = "the loop guard, the thinking budget and rewinding"
WRITING = "closing a thought, and rewinding"
SHARED_TABLES = "sending each table once"

_CUTS = ("temperature", "min_p", "top_k", "top_p")
_LIMITS = {
    "temperature": (0.01, 2.0),
    "top_p": (1e-6, 1.0),
    "repetition_penalty": (1e-3, 1e3),
    "frequency_penalty": (-2.0, 2.0),
    "presence_penalty": (-2.0, 2.0),
}
# Model Runner V2 applies its penalties before a logits processor, and V1 after.
RUNNER_V2 = Native(before=("penalties",), after=_CUTS, limits=_LIMITS)
RUNNER_V1 = Native(after=("penalties", *_CUTS), limits=_LIMITS)


class Engine:
    package = "vllm"
    # The function that is given the web app in order to add routes.
    adds_routes = "entrypoints.launchers.app:register_api_routers"
    # The fields that a fork has added for samplers that the chain has too, with their defaults.
    own_fields: ClassVar[Mapping[str, Any]] = {}
    # Samplers that the chain lacks and the engine has.
    own_samplers: ClassVar[frozenset[str]] = frozenset()

    # Set once the general plugin has run.
    wiring: Wiring | None = None
    # Only a server's arguments have it.
    tool_parser: str | None = None

    def module(self, name: str) -> ModuleType:
        return import_module(f"{self.package}.{name}")

    def is_imported(self, name: str) -> bool:
        return f"{self.package}.{name}" in sys.modules

    def config_of(self, owner: Any) -> Any:
        return getattr(owner, f"{self.package}_config")

    def fault(self, need: str, load: bool = True) -> str | None:
        """Why the hooks cannot meet this need, if they cannot."""
        return None if self.wiring is None else self.wiring.fault(need, load)

    @cached_property
    def logger(self) -> logging.Logger:
        return logging.getLogger(f"{self.package}.samplerkit")

    @property
    def xargs(self) -> str:
        return f"{self.package}_xargs"

    @property
    def is_supported(self) -> bool:
        return within(self.module("version").__version__, SUPPORTED)

    @cached_property
    def wants_rust(self) -> bool:
        return bool(getattr(self.module("envs"), "VLLM_USE_RUST_FRONTEND", False))

    def capabilities(
        self, config: Any, vocabulary: Vocabulary | None = None, eos_id: int | None = None
    ) -> Capabilities:
        """Without a configuration, only which fields are the engine's own."""
        forked = () if self.hands_over_own_fields() else self.own_fields
        own_fields = {*NEUTRAL, "seed", "thinking_token_budget", *forked}
        if config is None:
            return Capabilities(own_fields=own_fields, own_samplers=self.own_samplers)
        reasoning = getattr(config, "reasoning_config", None)

        def ids(*names: str) -> tuple[int, ...]:
            found = (getattr(reasoning, f"{name}_token_ids", None) for name in names)
            return tuple(next(filter(None, found), ()))

        is_v2 = self.uses_runner_v2(config)
        return Capabilities(
            native=RUNNER_V2 if is_v2 else RUNNER_V1,
            own_fields=own_fields,
            own_samplers=self.own_samplers,
            no_chain=self.mode_without_chains(config) or self.fault(CHAINS),
            no_state=mode_without_state(config),
            no_guard=self.fault(WATCHERS),
            no_writing=self.mode_without_writing(config) or self.fault(WRITING),
            runs_guard=True,
            # Model Runner V1 is not sent a request's parameters again, and a cache connector may
            # have noted tokens that are then taken back.
            rewinds=is_v2 and config.kv_transfer_config is None,
            fails_alone=True,
            defers_stops=True,
            knows_max_tokens=True,
            parsers=(config.structured_outputs_config.reasoning_parser, self.tool_parser),
            thinking_markers=(
                ids("reasoning_start"),
                ids("natural_reasoning_end", "reasoning_end"),
            ),
            tokenizer=vocabulary,
            vocab_size=config.model_config.get_vocab_size(),
            eos_id=eos_id,
            # The engine keeps a seed in an int64, and adds the child's number to it.
            largest_seed=2**63 - 2**20,
            most_bans=1024,
            budgets=["max_tokens", *(["thinking_token_budget"] if ids("reasoning_end") else [])],
        )

    def for_request(
        self, usual: Capabilities, config: Any, request: Any, has_grammar: bool
    ) -> Capabilities:
        """For an HTTP request, or parameters, that rule something out."""
        structured = config.structured_outputs_config
        if has_grammar and (structured.enable_in_reasoning or not structured.reasoning_parser):
            return replace(usual, no_writing="a grammar that constrains the thought")
        for name in ("allowed_token_ids", "bad_words", "trace_decode_token_ids"):
            if getattr(request, name, None):
                return replace(usual, no_writing=name)
        return usual

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """The engine answers its own validation error with a 400, and any other with a 500."""
        try:
            yield
        except SettingsError as error:
            raise self._refusal(str(error)) from None

    @cached_property
    def _refusal(self) -> type[Exception]:
        theirs = getattr(self.module("exceptions"), f"{self.package.upper()}ValidationError")
        return type("SettingsError", (theirs, SettingsError), {})

    def generation_error(self, message: str) -> Exception:
        """For a request's queue. Only within this wrapper does every release keep its text."""
        kind = getattr(self.module("exceptions"), "GenerationError", RuntimeError)
        error: Exception = self.module("v1.engine.async_llm").InputStreamError(kind(message))
        return error

    def platform_says(self, question: str) -> bool:
        platform = self._platform
        # For a method that its release lacks, the instance gives None and a warning.
        return hasattr(type(platform), question) and bool(getattr(platform, question)())

    @cached_property
    def _platform(self) -> Any:
        return self.module("platforms").current_platform

    def uses_runner_v2(self, config: Any) -> bool:
        return bool(getattr(config, "use_v2_model_runner", True))

    def mode_without_chains(self, config: Any) -> str | None:
        """The mode, if any, in which a chain would not be called, or not with the true history."""
        if getattr(config.model_config, "is_diffusion", False):
            return "a diffusion model"
        if self.uses_runner_v2(config):
            standalone = self.platform_says("uses_standalone_cpu_model_runner")
            return "the engine's CPU runner without Triton" if standalone else None
        if self.platform_says("is_tpu"):
            return "Model Runner V1 on a TPU"
        if config.speculative_config is not None:
            return "speculative decoding under Model Runner V1"
        # With a processor that is given explicitly, the engine puts the real ids in itself.
        if config.scheduler_config.async_scheduling and not config.model_config.logits_processors:
            # The patch waits for this import, so only then does its state here match a worker's.
            self.module("v1.worker.gpu_input_batch")
            if not is_applied(patch := f"{self.package}.async-history"):
                return f"async scheduling under Model Runner V1 while the patch {patch} is off"
        return None

    def mode_without_writing(self, config: Any) -> str | None:
        """The mode, if any, in which the scheduler cannot change a reply's tokens."""
        # Model Runner V1 takes a resumed request's tokens from the scheduler in one mode alone.
        resumes = config.scheduler_config.async_scheduling and config.speculative_config is None
        if not (resumes or self.uses_runner_v2(config)):
            return "Model Runner V1, unless it has async scheduling and no speculative decoding"
        # These return data for each token, which written tokens lack.
        owners = (config.model_config, getattr(config, "aux_output_config", None))
        for name in ("return_sampling_mask", "enable_return_routed_experts"):
            if any(getattr(owner, name, False) for owner in owners):
                return "a server that returns routed experts or sampling masks"
        return None

    def own_hooks(self) -> list[Hook]:
        """Those that a fork needs besides vLLM's."""
        return []

    def hands_over_own_fields(self) -> bool:
        """Whether `own_fields` alone are a reason to give a request a chain."""
        return False

    def translate(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """A request's top-level fields, in the units and names that samplerkit reads."""
        return fields

    def complete_params(self, request: Any, params: Any) -> None:
        """Add what the engine has dropped on the way from an HTTP request."""

    def check_own_samplers(self, params: Any, config: Any) -> None:
        """Refuse those that the engine would ignore."""


def configuration(config: Any) -> Any:
    """From the engine's configuration, or a server's arguments."""
    extra = getattr(config, "additional_config", None)
    return extra.get("samplerkit") if isinstance(extra, Mapping) else None


def mode_without_state(config: Any) -> str | None:
    """The mode, if any, in which a worker does not see each of a request's draws."""
    if config.speculative_config is not None:
        return "speculative decoding"
    if getattr(config.parallel_config, "enable_batch_sharded_sampling", False):
        return "batch-sharded sampling"
    return None


VLLM = Engine()
