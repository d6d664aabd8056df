"""Slots whose tokens the host can read without waiting."""

import numpy as np
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.runtime.apply import apply
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.slots import Slots, StepRows
from samplerkit.runtime.state import StepState
from samplerkit.runtime.warmup import warm_up


class HostSlots(Slots[StepState]):
    def __init__(self, tokens: Tensor, lengths: Tensor) -> None:
        super().__init__(tokens, lengths, most_saved=max(len(tokens), 64))
        warm_up()

    def _apply(self, logits: Tensor, rows: StepRows) -> None:
        tokens, lengths = self._tokens.numpy(), self._lengths.numpy()
        input_ids = rows.input_ids.numpy()
        chains: list[Chain | None] = [None] * len(logits)
        histories: list[Ids | None] = [None] * len(logits)
        columns = (rows.slots.tolist(), rows.positions.tolist(), rows.draft_numbers.tolist())
        for row, (slot, position, drafts) in enumerate(zip(*columns, strict=True)):
            chain, committed = self.chains[slot], position + 1 - drafts
            # A chunk of prefill that is not the last one samples nothing.
            if chain is None or committed < lengths[slot]:
                continue
            history = tokens[slot, :committed]
            if drafts or chain.embedded is not None:
                history = np.concatenate([history, input_ids[row + 1 - drafts : row + 1]])
            if chain.embedded is not None:
                history[: len(chain.embedded)][chain.embedded] = -1
            chains[row], histories[row] = chain, history
        apply(logits, histories, chains, inplace=True)

    def _save_state(self, slot: int, chain: Chain) -> StepState:
        return chain.state

    def _load_state(self, slot: int, chain: Chain, state: StepState | None) -> None:
        if state is not None:
            chain.progress.state = state
