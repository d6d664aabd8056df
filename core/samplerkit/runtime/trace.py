"""What each step of a chain did, for showing to a person."""

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import History
from samplerkit.backends.chain_data import window_start
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.rowwise import run_row
from samplerkit.steps.builtin.dry_cpu import dry_repeats, longest_match


def trace(logits: Tensor, history: History, chain: Chain) -> list[tuple[str, Tensor]]:
    """Each step's name, and the row of logits after it."""
    values, snapshots = logits.detach().to("cpu", torch.float32).numpy().copy(), []
    for step in chain.steps:
        run_row(values, history, chain, [step])
        snapshots.append((step.name, torch.from_numpy(values.copy())))
    if chain.error is not None:
        raise chain.error
    return snapshots


def dry_matches(history: History, chain: Chain, vocab_size: int) -> dict[int, tuple[int, int]]:
    """For each token that DRY penalises: the match's length, and where the token followed it."""
    settings = chain.settings
    if not settings.dry_multiplier:
        return {}
    ids = chain.reader.read(history)
    window, allowed = (
        ids[window_start(len(ids), chain, settings.dry_range) :],
        settings.dry_allowed_length,
    )
    longest = longest_match(ids, chain, vocab_size)
    found = dry_repeats(window, chain.tables["dry"], vocab_size, allowed, longest)
    matches = {}
    for token, length in zip(found[0].tolist(), found[1].tolist(), strict=True):
        places = reversed(np.flatnonzero(ids == token).tolist())
        place = next(at for at in places if np.array_equal(ids[at - length : at], ids[-length:]))
        matches[token] = length, place
    return matches
