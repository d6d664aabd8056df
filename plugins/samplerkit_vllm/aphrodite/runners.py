"""Puts the chain into Aphrodite's workers, at the place that vLLM has for a logits processor."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from samplerkit.engine.scheduler import Receiver
from samplerkit.engine.wiring import Call, Hook
from samplerkit_patches import Unrecognised, expect_parameters, expect_source, source_of
from samplerkit_vllm.payload import chain_of

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.engine.worker import StepRows

RUNNER_V1_CHAINS = "samplers under Model Runner V1"
RUNNER_V2_CHAINS = "samplers under Model Runner V2"
# The arguments of `apply_sampling_params` that make up a `StepRows`.
_ROWS = ("idx_mapping_np", "expanded_idx_mapping", "pos", "input_ids", "expanded_local_pos")
_SAMPLER = "aphrodite.v1.worker.gpu.sample.sampler"
_SHORTCUTS = ("self._requires_logits_processing(", "self.needs_logits_processing[")


@contextmanager
def _add_processor(call: Call) -> Iterator[None]:
    from samplerkit_vllm.runner_v1 import Processor

    yield
    config = call["aphrodite_config"]
    if not call["is_pooling_model"] and config.speculative_config is None:
        call.result.non_argmax_invariant.append(Processor(config, call["device"]))


@contextmanager
def _add_hook(call: Call) -> Iterator[None]:
    yield
    stock, runner = import_module(_SAMPLER).Sampler, call.instance
    sampler = runner.sampler
    if isinstance(sampler, stock) and not hasattr(sampler, "samplerkit_hook") and fits_runner_v2():
        sampler.samplerkit_hook = SamplerHook(runner.aphrodite_config, sampler)


HOOKS = [
    Hook(
        "v1.worker.gpu_model_runner",
        "build_logitsprocs",
        ("aphrodite_config", "device", "is_pooling_model"),
        (RUNNER_V1_CHAINS,),
        _add_processor,
    ),
    Hook(
        "v1.worker.gpu.model_runner",
        "GPUModelRunner.load_model",
        (),
        (RUNNER_V2_CHAINS,),
        _add_hook,
    ),
]


@cache
def fits_runner_v2() -> bool:
    """Whether `SamplerHook` knows the sampler. If not, admission refuses requests for a chain."""
    try:
        sampler = import_module(_SAMPLER).Sampler
        process = sampler.apply_sampling_params
        expect_parameters(sampler.add_request, "self", "req_idx", "prompt_len", "sampling_params")
        expect_source(process, "self.sampling_states.apply_temperature(logits,")
    except (AttributeError, ImportError, OSError, Unrecognised):
        return False
    before = source_of(process).partition(".apply_temperature(")[0]
    exits_known = before.count("return ") == sum(map(before.count, _SHORTCUTS))
    return exits_known and inspect.signature(process).parameters.keys() >= set(_ROWS)


class SamplerHook:
    """Model Runner V2 has no logits processors here, so this stands in for four of its methods."""

    def __init__(self, config: Any, sampler: Any) -> None:
        from samplerkit_vllm.runner_v2 import make_slots

        self.slots = make_slots(config, sampler.req_states)
        self._sampler, self._tables = sampler, Receiver()
        self._rows: StepRows | None = None
        self._names = [*inspect.signature(sampler.apply_sampling_params).parameters]

        states = sampler.sampling_states
        self._add, sampler.add_request = sampler.add_request, self.add_request
        self._process, sampler.apply_sampling_params = sampler.apply_sampling_params, self.process
        self._divide, states.apply_temperature = states.apply_temperature, self.apply_temperature
        # The engine skips all its steps for a plain batch. 0.23 asks a method, 0.24 an array.
        if requires := getattr(sampler, "_requires_logits_processing", None):
            sampler._requires_logits_processing = lambda slots: bool(self._rows) or requires(slots)

    def add_request(self, req_idx: int, prompt_len: int, sampling_params: Any) -> None:
        self._add(req_idx, prompt_len, sampling_params)
        chain = chain_of(sampling_params, self._tables)
        self.slots.assign(req_idx, chain)
        if chain is not None and hasattr(self._sampler, "needs_logits_processing"):
            self._sampler.needs_logits_processing[req_idx] = True

    def process(self, *args: Any, **kwargs: Any) -> Any:
        from samplerkit.engine.worker import StepRows

        given = dict(zip(self._names, args, strict=False)) | kwargs
        if self.slots.in_use[given["idx_mapping_np"]].any():
            self._rows = StepRows(*(given[name] for name in _ROWS))
        try:
            return self._process(*args, **kwargs)
        finally:
            self._rows = None

    def apply_temperature(self, logits: Tensor, *args: Any, **kwargs: Any) -> None:
        if self._rows is not None:
            self.slots.apply(logits, self._rows)
        self._divide(logits, *args, **kwargs)
