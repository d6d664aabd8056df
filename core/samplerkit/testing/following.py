"""One reply that is preempted, rewound and written into, through `apply` and through slots."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from samplerkit.runtime.apply import apply
from samplerkit.runtime.batched.slots import BatchedSlots
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.slots import StepRows

_DRAWN, _CHANGED, _LONGEST = 16, 12, 64


def faults(new_chain: Callable[[], Chain], prompt: list[int], vocab_size: int) -> Iterator[str]:
    reply = _Reply(new_chain, prompt, vocab_size)
    seen = [reply.draw() for _ in range(_DRAWN)]
    reply.resume(reply.history)
    seen.append(reply.draw())
    yield from reply.disagreement("after preemption")

    reply.resume(reply.history[:-_CHANGED])
    if not _same(reply.draw(), seen[-_CHANGED]):
        yield "a rewind does not bring back the earlier result"
    yield from reply.disagreement("after a rewind")

    # As in a scheduler that has two more tokens on their way when it writes.
    kept = reply.history.copy()
    reply.draw()
    reply.draw()
    reply.resume([*kept, *range(_CHANGED)])
    reply.draw()
    reply.draw()
    yield from reply.disagreement("after written tokens")


class _Reply:
    """The slots run on a CPU, in the plain torch that they use on a device."""

    def __init__(self, new_chain: Callable[[], Chain], prompt: list[int], vocab_size: int) -> None:
        self.history, self._vocab_size, self._agrees = prompt.copy(), vocab_size, True
        self._on_host, self._in_slots, self._slot = new_chain(), new_chain(), 0
        self._tokens = torch.zeros((2, _LONGEST), dtype=torch.int32)
        lengths = self._tokens.new_zeros(2)
        self._slots = BatchedSlots(self._tokens, lengths, vocab_size, 0, lengths.new_zeros, False)
        self._slots.assign(self._slot, self._in_slots)

    def resume(self, history: list[int]) -> None:
        self.history, self._slot = history, 1 - self._slot
        self._slots.assign(self._slot, self._in_slots)

    def draw(self) -> Tensor:
        """Returns the logits that the token was drawn from."""
        length, slot = len(self.history), self._slot
        generator = torch.Generator().manual_seed(length)
        logits = 2 * torch.randn(1, self._vocab_size, generator=generator)
        expected = apply(logits, [self.history], [self._on_host])
        self._tokens[slot, :length] = torch.tensor(self.history)
        slots, positions, fed, drafts = torch.tensor([[slot], [length - 1], self.history[-1:], [0]])
        rows = StepRows(np.array([slot]), slots, positions, fed, drafts, np.array([length]))
        self._slots.apply(logits, rows)
        self._agrees &= _same(logits, expected)
        token = int(expected.softmax(1).multinomial(1, generator=generator))
        self._tokens[slot, length] = token
        self.history.append(token)
        return expected

    def disagreement(self, when: str) -> Iterator[str]:
        if not self._agrees:
            yield f"{when}, the host and a device give different results"
        self._agrees = True


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-3, atol=1e-3)
