"""The worker's side under Model Runner V1, where requests move between the rows of a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from samplerkit.dispatch import apply
from samplerkit.warmup import warm_up
from samplerkit_vllm import ticket

if TYPE_CHECKING:
    import torch

    from samplerkit.arrays import Ids
    from samplerkit.chain import Chain
    from samplerkit.slots import Seat


class History:
    """The prompt, followed by the engine's live list of output ids, as one array."""

    def __init__(self, seat: Seat, prompt: list[int] | None, output: list[int]) -> None:
        ids = [-1] * seat.chain.prompt_length if prompt is None else prompt
        self._buffer = np.array(ids, np.int32)
        if seat.holes is not None:
            self._buffer[: len(seat.holes)][seat.holes] = -1
        self._start, self._output, self._known = len(ids), output, 0

    def read(self) -> Ids:
        """Between two steps the list is cut or it grows, so only its end can be new."""
        count = len(self._output)
        first, end = max(min(self._known, count) - 1, 0), self._start + count
        if end > len(self._buffer):
            self._buffer = np.pad(self._buffer, (0, end + end // 8 + 64 - len(self._buffer)))
        self._buffer[self._start + first : end] = self._output[first:]
        self._known = count
        return self._buffer[:end]


class Processor:
    def __init__(self, config: Any, device: torch.device) -> None:
        self._rows: dict[int, tuple[Chain, History]] = {}
        self._chains: WeakValueDictionary[str, Chain] = WeakValueDictionary()
        warm_up(config.model_config.get_vocab_size(), device)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        if batch_update is None:
            return
        rows = self._rows
        for row in batch_update.removed:
            rows.pop(row, None)
        for row, params, prompt, output in batch_update.added:
            rows.pop(row, None)
            if (seat := ticket.redeem(params)) and (chain := self._chain_of(seat, params)):
                rows[row] = chain, History(seat, prompt, output)
        for source, target, direction in batch_update.moved:
            moving, displaced = rows.pop(source, None), rows.pop(target, None)
            if moving:
                rows[target] = moving
            if displaced and direction.name == "SWAP":
                rows[source] = displaced

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        if not self._rows:
            return logits
        chains: list[Chain | None] = [None] * len(logits)
        histories: list[Ids | None] = [None] * len(logits)
        for row, (chain, history) in self._rows.items():
            chains[row], histories[row] = chain, history.read()
        return apply(logits, histories, chains, inplace=True)

    def _chain_of(self, seat: Seat, params: Any) -> Chain | None:
        """The same chain, and so the same state, each time that the request is added.

        A request leaves its row alike when it is done and when it is preempted. But the engine
        keeps its parameters until it is done, so the chain lives on those.
        """
        chain = self._chains.setdefault(seat.key, seat.chain)
        owner, _ = vars(params).setdefault("samplerkit_chain", (id(self), chain))
        # The engine builds a processor twice if it is also given explicitly.
        return chain if owner == id(self) else None
