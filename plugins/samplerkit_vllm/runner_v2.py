"""The worker's side under Model Runner V2, which keeps each request in a slot."""

from typing import Any

import torch
from torch import Tensor

from samplerkit.engine.worker import DeviceSlots, HostSlots, Slots, StepRows


def uses_kernels(device: torch.device) -> bool:
    return device.type != "cpu"


def make_slots(config: Any, states: Any, is_profiled: bool = False) -> Slots[Any]:
    tokens, lengths = states.all_token_ids.gpu, states.total_len.gpu
    if not uses_kernels(states.device):
        return HostSlots(tokens, lengths)
    # The device's view need not keep the host memory alive.
    buffers: list[Any] = []

    def host_memory(words: int) -> Tensor:
        """Mapped in the same way as the engine's own buffer of tokens."""
        kind = type(states.all_token_ids)
        buffers.append(kind((1, words), torch.int32, states.device, uva_instead_of_gpu=True))
        view: Tensor = buffers[-1].gpu.view(-1)
        return view

    speculation = config.speculative_config
    drafts = speculation.num_speculative_tokens if speculation else 0
    return DeviceSlots(tokens, lengths, states.vocab_size, drafts, host_memory, is_profiled)


def step_rows(context: Any) -> StepRows:
    # Release 0.31 may lack the bounds, and later ones pad them.
    bounds = getattr(context, "seq_lens_upper_bound_np", None)
    return StepRows(
        context.idx_mapping_np,
        context.expanded_idx_mapping,
        context.pos,
        context.input_ids,
        context.expanded_local_pos,
        None if bounds is None else bounds[: len(context.idx_mapping_np)],
    )
