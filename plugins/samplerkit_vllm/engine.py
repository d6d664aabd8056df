"""What the plugin must know about vLLM. A fork overrides what it has changed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar

from samplerkit import SettingsError
from samplerkit.engine import NEUTRAL, Capabilities, Native, Vocabulary, within
from samplerkit_patches.control import is_applied
from samplerkit_vllm import SUPPORTED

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
# A render server leaves the tokenizer's part to the engine that it sends the request to.
_UNSEEN = Vocabulary([], (), lambda _: [])


class Engine:
    package = "vllm"
    # The function that is given the web app in order to add routes, and its module.
    adds_routes = ("entrypoints.launchers.app", "register_api_routers")
    # The fields that a fork has added for samplers that the chain has too, with their defaults.
    own_fields: ClassVar[Mapping[str, Any]] = {}
    # Samplers that the chain lacks and the engine has.
    own_samplers: ClassVar[frozenset[str]] = frozenset()

    def module(self, name: str) -> ModuleType:
        return import_module(f"{self.package}.{name}")

    @property
    def xargs(self) -> str:
        return f"{self.package}_xargs"

    @property
    def is_supported(self) -> bool:
        return within(self.module("version").__version__, SUPPORTED)

    @property
    def wants_rust_front_end(self) -> bool:
        return bool(getattr(self.module("envs"), "VLLM_USE_RUST_FRONTEND", False))

    def capabilities(self, config: Any) -> Capabilities:
        """Without a configuration, what can be said of any such engine."""
        forked = () if self.hands_over_own_fields() else self.own_fields
        reasoning = getattr(config, "reasoning_config", None)

        def ids(*names: str) -> tuple[int, ...]:
            found = (getattr(reasoning, f"{name}_token_ids", None) for name in names)
            return tuple(next(filter(None, found), ()))

        return Capabilities(
            native=RUNNER_V1 if config and not self.uses_runner_v2(config) else RUNNER_V2,
            own_fields={*NEUTRAL, "seed", *forked},
            own_samplers=self.own_samplers,
            no_chain=config and self.mode_without_chains(config),
            no_state=config and mode_without_state(config),
            vocab_size=config and config.model_config.get_vocab_size(),
            # The engine keeps a seed in an int64, and adds the child's number to it.
            largest_seed=2**63 - 2**20,
            most_bans=1024,
            tokenizer=_UNSEEN,
            budgets=["max_tokens", *(["thinking_token_budget"] if ids("reasoning_end") else [])],
            runs_guard=True,
            thinking_markers=(
                ids("reasoning_start"),
                ids("natural_reasoning_end", "reasoning_end"),
            ),
        )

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

    def platform_says(self, question: str) -> bool:
        platform = self.module("platforms").current_platform
        # For a method that its release lacks, the instance gives None and a warning.
        return hasattr(type(platform), question) and bool(getattr(platform, question)())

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

    def for_request(self, usual: Capabilities, config: Any, request: Any) -> Capabilities:
        """For an HTTP request or parameters that the engine handles in a way of its own."""
        return usual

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
    extra = config.additional_config
    return extra.get("samplerkit") if isinstance(extra, Mapping) else None


def mode_without_state(config: Any) -> str | None:
    """The mode, if any, in which a worker does not see each of a request's draws."""
    if config.speculative_config is not None:
        return "speculative decoding"
    if getattr(config.parallel_config, "enable_batch_sharded_sampling", False):
        return "batch-sharded sampling"
    return None


VLLM = Engine()
