"""The class that vLLM loads from the entry point, in the front end and in each worker."""

from __future__ import annotations

import logging
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor as RunnerV2Base

from samplerkit.errors import SettingsError
from samplerkit.serving import pick, resolve
from samplerkit_vllm import runner_v1, runner_v2, ticket
from samplerkit_vllm.admission import configured_defaults, switched_on
from samplerkit_vllm.attach import is_attached

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.slots import Slots

logger = logging.getLogger("vllm.samplerkit")

_NOT_ADMITTED = (
    "samplerkit's general plugin, which is not loaded; "
    'if VLLM_PLUGINS is set, add "samplerkit" to it'
)
# The engine builds a class twice if it is also given explicitly. Only the first one works.
_served: weakref.WeakSet[Any] = weakref.WeakSet()


class LogitsProcessor(RunnerV2Base):  # type: ignore[misc]
    def __new__(cls, vllm_config: Any, *rest: Any) -> Any:
        """Model Runner V1 passes a device and whether to pin memory, and gets its own class."""
        if not is_attached() and configured_defaults(vllm_config):
            logger.error("The defaults in --additional-config need %s", _NOT_ADMITTED)
        return runner_v1.Processor(vllm_config, rest[0]) if len(rest) == 2 else super().__new__(cls)

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._slots: Slots[Any] | None = None
        if is_attached() and req_states.all_token_ids not in _served:
            _served.add(req_states.all_token_ids)
            self._slots = runner_v2.make_slots(vllm_config, req_states)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """Admission takes our settings out of the parameters. Any that are left have missed it."""
        if names := switched_on(resolve(pick(sampling_params.extra_args or {}))):
            raise SettingsError(f"{names} cannot be used without {_NOT_ADMITTED}")

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        if self._slots is None:
            return False
        seat = ticket.redeem(sampling_params)
        self._slots.seat(req_idx, seat)
        return seat is not None

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        if self._slots is not None:
            self._slots.apply(logits, runner_v2.step_rows(ctx))
        return logits


# Model Runner V1, which went in 0.34, checks the base of a class that is given explicitly.
with suppress(ImportError):
    from vllm.v1.sample.logits_processor import LogitsProcessor as RunnerV1Base

    RunnerV1Base.register(LogitsProcessor)
