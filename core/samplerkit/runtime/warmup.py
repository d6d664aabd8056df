"""Compiling the kernels at engine start, so that no request waits for a compiler."""

import torch

from samplerkit.runtime.apply import apply
from samplerkit.runtime.batched.chains import run_batch
from samplerkit.runtime.chain import Chain
from samplerkit.steps.registry import registry
from samplerkit.text.vocabulary import Vocabulary


def chain_of_every_kernel(**more: float) -> Chain:
    steps = [step for step in registry().steps if step.is_builtin and step.on_logits]
    steps = [step for step in steps if not step.stateful]
    examples = {name: value for step in steps for name, value in step.example.items()}
    return Chain(examples | more, Vocabulary("abcdef", (), lambda _: []))


def warm_up(vocab_size: int = 64, device: torch.device | str = "cpu") -> None:
    """For a GPU, `vocab_size` must be the width of the engine's logits."""
    # The CPU kernels have fixed signatures, so running each step once compiles them all.
    apply(torch.zeros((1, 8), dtype=torch.float32, device="cpu"), [[0]], [chain_of_every_kernel()])
    if torch.device(device).type == "cpu":
        return
    # Triton compiles per type of history, and apart for logits that are not aligned.
    both = torch.zeros(vocab_size + 1, dtype=torch.float32, device=device)
    for logits in (both[:-1], both[1:]):
        for dtype in (torch.int32, torch.int64):
            history = torch.zeros((1, 8), dtype=dtype, device=device)
            run_batch(logits.unsqueeze(0), history, [chain_of_every_kernel()])
