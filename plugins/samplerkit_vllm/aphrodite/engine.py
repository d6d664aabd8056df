"""Where Aphrodite differs from vLLM, above all in the sampler fields that it has added."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from samplerkit import SettingsError
from samplerkit.engine import Capabilities
from samplerkit.engine.wiring import Call, Hook
from samplerkit_patches import is_applied
from samplerkit_vllm.aphrodite import runners
from samplerkit_vllm.aphrodite.samplers_patch import FIELDS, PATCH
from samplerkit_vllm.engine import Engine, configuration

_USE_V1 = "select V1 with APHRODITE_USE_V2_MODEL_RUNNER=0"
_RUST_CHECK = "refusing a policy behind the Rust front end"
_PHRASE_FIELDS = ("banned_strings", "banned_strings_case_sensitive")
_NUMBER = TypeAdapter(FiniteFloat)


class Aphrodite(Engine):
    package = "aphrodite"
    adds_routes = "entrypoints.serve:register_aphrodite_serve_api_routers"
    own_samplers = frozenset({"skew"})
    own_fields = FIELDS
    # Admission in the core would refuse the engine's own samplers.
    wants_rust = False

    def own_hooks(self) -> list[Hook]:
        start = "v1.engine.core", "EngineCore.__init__", ("aphrodite_config",)
        return [*runners.HOOKS, Hook(*start, (_RUST_CHECK,), self._refuse_a_policy_behind_rust)]

    @contextmanager
    def _refuse_a_policy_behind_rust(self, call: Call) -> Iterator[None]:
        has_policy = configuration(call["aphrodite_config"]) is not None
        if has_policy and self.module("envs").APHRODITE_USE_RUST_FRONTEND:
            raise SettingsError(
                "samplerkit in --additional-config cannot be used with the Rust front end, which "
                "loads no plugin. Unset APHRODITE_USE_RUST_FRONTEND."
            )
        yield

    def mode_without_chains(self, config: Any) -> str | None:
        if self.platform_says("is_metal"):
            return "the engine's Metal runner"
        if self.uses_runner_v2(config) and not runners.fits_runner_v2():
            return f"this version's Model Runner V2; {_USE_V1}"
        need = runners.RUNNER_V2_CHAINS if self.uses_runner_v2(config) else runners.RUNNER_V1_CHAINS
        return super().mode_without_chains(config) or self.fault(need)

    def for_request(
        self, usual: Capabilities, config: Any, request: Any, has_grammar: bool
    ) -> Capabilities:
        """The engine reads `banned_strings` only among the xargs, and only under one scheduler."""
        xargs = getattr(request, self.xargs, None) or getattr(request, "extra_args", None)
        if not (isinstance(xargs, Mapping) and xargs.get("banned_strings") and _rewinds(config)):
            return super().for_request(usual, config, request, has_grammar)
        own = {*usual.own_samplers, *_PHRASE_FIELDS}
        return replace(usual, own_samplers=own, no_guard="the engine's own banned_strings")

    def hands_over_own_fields(self) -> bool:
        return is_applied(PATCH.name) and not self.platform_says("is_metal")

    def translate(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        fields = dict(fields)
        for name in ("epsilon_cutoff", "eta_cutoff"):
            # The engine takes a probability. From 1 up that leaves one token, and can only be a
            # front end's value, which is in units of 1e-4 like ours.
            if isinstance(value := fields.get(name), float) and 0 < value < 1:
                fields[name] = max(value * 1e4, 0.01)
        if isinstance(order := fields.get("sampler_priority"), list):
            names = {step.value: step.name for step in self.module("sampling_params").SamplerID}
            fields["sampler_priority"] = [
                names.get(step, step) if isinstance(step, int) else step for step in order
            ]
        return fields

    def complete_params(self, request: Any, params: Any) -> None:
        if (skew := (request.model_extra or {}).get("skew")) is not None:
            try:
                params.skew = _NUMBER.validate_python(skew)
            except ValidationError:
                raise SettingsError("skew should be a number") from None

    def check_own_samplers(self, params: Any, config: Any) -> None:
        if params.skew and self.uses_runner_v2(config) and self.hands_over_own_fields():
            raise SettingsError(f"skew cannot be used with Model Runner V2; {_USE_V1}")


def _rewinds(config: Any) -> bool:
    scheduler = config.scheduler_config.get_scheduler_cls()
    return any(base.__name__ == "PhraseScheduler" for base in scheduler.__mro__)


APHRODITE = Aphrodite()
