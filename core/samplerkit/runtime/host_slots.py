"""Slots whose tokens the host can read without waiting."""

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
        chains: list[Chain | None] = [None] * len(logits)
        histories: list[Ids | None] = [None] * len(logits)
        for row, chain, history in self._sampled(rows):
            chains[row], histories[row] = chain, history
        apply(logits, histories, chains, inplace=True)

    def _save_state(self, slot: int, chain: Chain) -> StepState:
        chain.state.interrupt(self._tokens[slot].numpy())
        return chain.state

    def _load_state(self, slot: int, chain: Chain, state: StepState | None) -> None:
        if state is not None:
            chain.progress.state = state
