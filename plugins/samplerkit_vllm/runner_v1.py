"""The worker's side under Model Runner V1, where requests move between the rows of a batch."""

from typing import Any
from weakref import WeakValueDictionary

import torch

from samplerkit import Chain, apply
from samplerkit.engine import TokenBuffer
from samplerkit.engine.scheduler import Receiver
from samplerkit.engine.worker import warm_up
from samplerkit_vllm.payload import chain_of


class History:
    """The prompt, followed by the engine's live list of output ids, as one array."""

    def __init__(self, chain: Chain, prompt: list[int] | None, output: list[int]) -> None:
        self._buffer, self._output = TokenBuffer(), output
        ids = self._buffer.write(0, [-1] * chain.prompt_length if prompt is None else prompt)
        if chain.embedded is not None:
            ids[: len(chain.embedded)][chain.embedded] = -1
        self._start = len(ids)

    def read(self) -> Any:
        """Between two steps the list is cut or it grows, so only its end can be new."""
        first = max(min(self._buffer.length - self._start, len(self._output)) - 1, 0)
        return self._buffer.write(self._start + first, self._output[first:])


class Processor:
    def __init__(self, config: Any, device: torch.device, warm: bool = True) -> None:
        self._rows: dict[int, tuple[Chain, History]] = {}
        self._chains: WeakValueDictionary[str, Chain] = WeakValueDictionary()
        self._tables = Receiver()
        if warm:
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
            if chain := self._chain_of(params):
                rows[row] = chain, History(chain, prompt, output)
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
        histories: list[Any] = [None] * len(logits)
        for row, (chain, history) in self._rows.items():
            chains[row], histories[row] = chain, history.read()
        return apply(logits, histories, chains, inplace=True)

    def _chain_of(self, params: Any) -> Chain | None:
        """The same chain, and so the same state, each time that the request is added.

        A request leaves its row alike when it is done and when it is preempted. But the engine
        keeps its parameters until it is done, so the chain lives on those.
        """
        if (chain := chain_of(params, self._tables)) is None:
            return None
        chain = self._chains.setdefault(chain.id, chain)
        owner, _ = vars(params).setdefault("samplerkit_chain", (id(self), chain))
        # The engine builds a processor twice if it is also given explicitly.
        return chain if owner == id(self) else None
