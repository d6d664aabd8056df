"""Compiling the kernels at engine start, so that no request waits for a compiler."""

import torch

from samplerkit.chain import Chain
from samplerkit.dispatch import apply

EVERY_KERNEL = {
    "repetition_penalty": 1.1,
    "dry_multiplier": 1,
    "no_repeat_ngram_size": 3,
    "min_p": 0.1,
}


def warm_up(vocab_size: int = 64, device: torch.device | str = "cpu") -> None:
    """For a GPU, `vocab_size` must be the width of the engine's logits."""
    # The host kernels have fixed signatures, so importing them compiles them all.
    import samplerkit.host.history_kernels
    import samplerkit.host.logits_kernels  # noqa: F401

    if torch.device(device).type == "cpu":
        return
    # Triton compiles per type of history, and apart for logits that are not aligned.
    both = torch.zeros(vocab_size + 1, dtype=torch.float32, device=device)
    for logits in (both[:-1], both[1:]):
        for dtype in (torch.int32, torch.int64):
            history = torch.zeros((1, 8), dtype=dtype, device=device)
            apply(logits.unsqueeze(0), history, [Chain(EVERY_KERNEL)], inplace=True)
