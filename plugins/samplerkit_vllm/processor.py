"""The class that vLLM loads from the entry point, in the front end and in each worker."""

from __future__ import annotations

import logging
import multiprocessing
import weakref
from contextlib import suppress
from typing import Any

import vllm
from torch import Tensor

from samplerkit.engine import Capabilities, Request, admit, within
from samplerkit.engine.worker import Slots
from samplerkit_vllm import chains, runner_v1, runner_v2
from samplerkit_vllm.attach import is_attached
from samplerkit_vllm.engine import VLLM, configuration

logger = logging.getLogger("vllm.samplerkit")

if VLLM.is_supported:
    from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor as Base

    _UNAVAILABLE = 'samplerkit\'s general plugin left out; if VLLM_PLUGINS is set, add "samplerkit"'
else:
    Base = object
    _UNAVAILABLE = f"vLLM {vllm.__version__}: samplerkit needs 0.31 or later"
    if multiprocessing.parent_process() is None:
        logger.warning(
            "samplerkit's settings, defaults and patches do not work with %s. Its entry point "
            "still keeps this release on Model Runner V1; uninstall samplerkit to avoid that.",
            _UNAVAILABLE,
        )

# From then on, the engine calls `apply` while it measures its peak memory.
_IS_PROFILED = not within(vllm.__version__, "<0.33")
# The engine builds a class twice if it is also given explicitly. Only the first one works.
_served: weakref.WeakSet[Any] = weakref.WeakSet()


class LogitsProcessor(Base):  # type: ignore[misc]
    def __new__(cls, vllm_config: Any, *rest: Any) -> Any:
        """Model Runner V1 passes a device and whether to pin memory, and gets its own class."""
        if VLLM.is_supported and not is_attached() and configuration(vllm_config):
            logger.error("The defaults in --additional-config have no effect with %s", _UNAVAILABLE)
        if len(rest) == 2:
            return runner_v1.Processor(vllm_config, rest[0], warm=is_attached())
        return super().__new__(cls)

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._slots: Slots[Any] | None = None
        # The engine builds its processors on every rank of a pipeline, but only the last samples.
        samples = VLLM.module("distributed").get_pp_group().is_last_rank
        if samples and is_attached() and req_states.all_token_ids not in _served:
            _served.add(req_states.all_token_ids)
            self._slots = runner_v2.make_slots(vllm_config, req_states, _IS_PROFILED)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if fields := chains.unadmitted(sampling_params):
            admit({}, {}, Capabilities(no_chain=_UNAVAILABLE), Request(extra=fields))

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        if self._slots is None:
            return False
        chain = chains.chain_of(sampling_params)
        self._slots.assign(req_idx, chain)
        return chain is not None

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        if self._slots is not None:
            self._slots.apply(logits, runner_v2.step_rows(ctx))
        return logits


# Model Runner V1, which went in 0.34, checks the base of a class that is given explicitly.
with suppress(ImportError):
    from vllm.v1.sample.logits_processor import LogitsProcessor as RunnerV1Base

    RunnerV1Base.register(LogitsProcessor)
