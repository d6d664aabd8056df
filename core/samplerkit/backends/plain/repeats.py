"""Earlier copies of a history's end, in plain torch."""

from torch import Tensor
from torch.nn.functional import pad


def match_lengths(history: Tensor, longest: int) -> Tensor:
    """For each place, how many tokens before it equal the history's last, up to `longest`."""
    width = history.shape[1]
    padded = pad(history, (longest + 1, 0), value=-1)
    matching, lengths = history >= 0, history.new_zeros(history.shape)
    for depth in range(min(longest, width)):
        own = history.narrow(1, width - 1 - depth, 1)
        matching = matching & (own >= 0) & (padded.narrow(1, longest - depth, width) == own)
        lengths += matching
    return lengths
