"""What each step of a chain did, for showing to a person."""

import numpy as np
import torch
from torch import Tensor

from samplerkit import host
from samplerkit.arrays import History
from samplerkit.chain import Chain
from samplerkit.host.row import Row
from samplerkit.steps import HistoryStep
from samplerkit.steps.dry import MAX_EXPONENT


def trace(logits: Tensor, history: History, chain: Chain) -> list[tuple[str, Tensor]]:
    """Each step's name, and the row of logits after it."""
    values = logits.detach().to("cpu", torch.float32).numpy().copy()
    row, snapshots = Row(values, history, chain), []
    for step in chain.steps:
        row.run(step)
        snapshots.append((step.name, torch.from_numpy(row.edit().copy())))
    return snapshots


def dry_matches(history: History, chain: Chain, vocab_size: int) -> dict[int, tuple[int, int]]:
    """For each token that DRY penalises: the match's length, and where the token followed it."""
    settings = chain.settings
    if not settings.dry_multiplier:
        return {}
    ids = chain.reader.read(history)
    start = HistoryStep.window_start(len(ids), chain, settings.dry_range)
    allowed = settings.dry_allowed_length
    found = host.history_kernels.dry_repeats(
        ids[start:], chain.rules, vocab_size, allowed, allowed + MAX_EXPONENT
    )
    matches = {}
    for token, length in zip(found[0].tolist(), found[1].tolist(), strict=True):
        places = reversed(np.flatnonzero(ids == token).tolist())
        place = next(at for at in places if np.array_equal(ids[at - length : at], ids[-length:]))
        matches[token] = length, place
    return matches
