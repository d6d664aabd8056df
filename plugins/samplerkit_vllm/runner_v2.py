"""The worker's side under Model Runner V2, which keeps each request in a slot."""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from samplerkit.engine.worker import DeviceSlots, HostSlots, Slots, StepRows
from samplerkit_vllm.engine import mode_without_state

# A larger copy of the histories goes into mapped host memory, as the engine's own buffer does.
MAX_MIRROR_BYTES = 512 << 20
_mapped_buffers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def uses_kernels(device: torch.device) -> bool:
    return device.type != "cpu"


def make_slots(config: Any, states: Any) -> Slots[Any]:
    tokens, lengths = states.all_token_ids.gpu, states.total_len.gpu
    if not uses_kernels(states.device):
        return HostSlots(tokens, lengths)
    if tokens.nbytes <= MAX_MIRROR_BYTES:
        mirror = torch.zeros(tokens.shape, dtype=tokens.dtype, device=states.device)
    else:
        mapped = type(states.all_token_ids)(
            tokens.shape, tokens.dtype, states.device, uva_instead_of_gpu=True
        )
        # The device's view need not keep the host memory alive.
        _mapped_buffers[states.all_token_ids], mirror = mapped, mapped.gpu
    speculation = config.speculative_config
    drafts = speculation.num_speculative_tokens if speculation else 0
    stateful = mode_without_state(config) is None
    return DeviceSlots(tokens, lengths, mirror, states.vocab_size, drafts, stateful)


def step_rows(context: Any) -> StepRows:
    return StepRows(
        context.idx_mapping_np,
        context.expanded_idx_mapping,
        context.pos,
        context.input_ids,
        context.expanded_local_pos,
    )
