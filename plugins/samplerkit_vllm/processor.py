"""The class that vLLM loads from the entry point, in the front end and in each worker."""

from __future__ import annotations

import logging
import multiprocessing
import weakref
from contextlib import suppress
from typing import Any

import vllm
from torch import Tensor

from samplerkit import SettingsError
from samplerkit.engine import Capabilities, Request, admit, within
from samplerkit.engine.scheduler import Receiver
from samplerkit.engine.worker import Slots
from samplerkit_vllm import payload, runner_v1, runner_v2, rust_front_end
from samplerkit_vllm.engine import ADMISSION, VLLM, configuration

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


def _why_unadmitted() -> str:
    return VLLM.fault(ADMISSION) or _UNAVAILABLE


def _check_policy(config: Any) -> None:
    """The engine builds this class whatever else is missing, so here a start can be stopped."""
    if configuration(config) is not None and (VLLM.wiring is None or VLLM.fault(ADMISSION)):
        raise SettingsError(
            f"samplerkit in --additional-config cannot be used with {_why_unadmitted()}"
        )
    if VLLM.wiring is not None and VLLM.wants_rust:
        rust_front_end.check_policy(VLLM, config)


class LogitsProcessor(Base):  # type: ignore[misc]
    def __new__(cls, vllm_config: Any, *rest: Any) -> Any:
        """Model Runner V1 passes a device and whether to pin memory, and gets its own class."""
        if VLLM.is_supported:
            _check_policy(vllm_config)
        if len(rest) == 2:
            return runner_v1.Processor(vllm_config, rest[0], warm=VLLM.wiring is not None)
        return super().__new__(cls)

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._slots: Slots[Any] | None = None
        self._tables = Receiver()
        # The engine builds its processors on every rank of a pipeline, but only the last samples.
        samples = VLLM.module("distributed").get_pp_group().is_last_rank
        if samples and VLLM.wiring is not None and req_states.all_token_ids not in _served:
            _served.add(req_states.all_token_ids)
            self._slots = runner_v2.make_slots(vllm_config, req_states, _IS_PROFILED)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if fields := payload.unadmitted(sampling_params):
            admit({}, {}, Capabilities(no_chain=_why_unadmitted()), Request(extra=fields))

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        if self._slots is None:
            return False
        chain = payload.chain_of(sampling_params, self._tables)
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
