"""Earlier copies of a history's end, in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def match_lengths(history: Tensor, longest: int) -> Tensor:
    """For each place, how many tokens before it equal the history's last, up to `longest`."""
    width = history.shape[1]
    padded = pad(history, (longest + 1, 0), value=-1)
    matching, lengths = torch.ones_like(history, dtype=torch.bool), history.new_zeros(history.shape)
    for depth in range(min(longest, width)):
        own = history.narrow(1, width - 1 - depth, 1)
        matching = matching & (own >= 0) & (padded.narrow(1, longest - depth, width) == own)
        lengths += matching
    return lengths


def own_repeat(lengths: Tensor, reply_length: Tensor, depth: int) -> Tensor:
    """From `match_lengths`: by how much the reply's matches outdo the prompt's, as [rows, 1]."""
    in_reply = torch.arange(lengths.shape[1], 0, -1, device=lengths.device) <= reply_length
    # A copy is something that the reply wrote, so it is no longer than the reply.
    copies = lengths.minimum(reply_length).masked_fill(in_reply, 0)
    return _extent(lengths.where(in_reply, 0), depth) - _extent(copies, depth)


def _extent(lengths: Tensor, depth: int) -> Tensor:
    """The longest match up to `depth`, and one more for each further match that is so long."""
    further = ((lengths >= depth).sum(1, keepdim=True) - 1).clamp(min=0)
    return lengths.amax(1, keepdim=True).clamp(max=depth) + further
