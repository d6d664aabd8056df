"""Compiling the kernels at engine start, so that no request waits for a compiler."""

import torch

from samplerkit.runtime import self_test
from samplerkit.runtime.apply import apply


def warm_up(vocab_size: int = 64, device: torch.device | str = "cpu") -> None:
    """For a GPU, `vocab_size` must be the width of the engine's logits."""
    # The CPU kernels have fixed signatures, so running each step once compiles them all.
    chains = [*map(self_test.chain_of, self_test.examples())]
    logits = torch.zeros((len(chains), 32), dtype=torch.float32, device="cpu")
    apply(logits, [[0]] * len(chains), chains)
    # A tensor's device has an index, as those of the engine's logits will.
    self_test.kernels_work(torch.empty(0, device=device).device, vocab_size)
