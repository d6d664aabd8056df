"""Running chains on logits in host memory, one row at a time. Importing this loads numba."""

import math
from collections.abc import Iterable, Sequence

import torch

from samplerkit.arrays import Floats, Histories, History
from samplerkit.backends.cpu.row import Row
from samplerkit.runtime.batched.chains import run_plain_step
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.history import EMPTY
from samplerkit.steps import Step


def run_rows(logits: Floats, histories: Histories, chains: Sequence[Chain | None]) -> None:
    for index, chain in enumerate(chains):
        if chain is not None and (history := histories[index]) is not None:
            run_row(logits[index], history, chain, chain.steps)


def run_row(logits: Floats, history: History, chain: Chain, steps: Iterable[Step]) -> None:
    ids = chain.reader.read(history) if chain.reads_history else EMPTY
    row = Row(logits, ids, len(history), chain)
    for step in steps:
        # A chain loses its steps, and their tables, when one of them raises.
        if not chain.steps:
            break
        # A row with no live token, or with a forced infinite one, has no distribution to work on.
        if step.reads_history or math.isfinite(row.best):
            if kernel := step.cpu_kernel:
                kernel(row)
            else:
                whole = torch.from_numpy(row.edit()).unsqueeze(0)
                run_plain_step(step, whole, ids, row.position, chain)
    row.edit()
