"""A seeded draw, for engines whose own draw takes no seed for each request."""

import torch
from torch import Tensor

from samplerkit.backends.randomness import draw_seed


def draw(logits: Tensor, seed: int, position: int) -> Tensor:
    """A token from each row's softmax, as [rows, 1]. Unlike `multinomial` it cannot raise."""
    generator = torch.Generator(logits.device).manual_seed(draw_seed(seed, position))
    shares = logits.float().softmax(1)
    waits = torch.empty_like(shares).exponential_(generator=generator).clamp_min_(1e-10)
    return (shares / waits).argmax(1, keepdim=True)
