import math

import numpy as np
from torch import Tensor

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.chain_data import ChainData, window_start
from samplerkit.backends.cpu.history_kernels import count_tokens, find_repeats
from samplerkit.backends.cpu.row import Row
from samplerkit.backends.plain.hits import Hits


def apply(row: Row) -> None:
    logits = row.edit()
    tokens, _ = find(row.history, row.chain, len(logits))
    if len(tokens):
        old = logits[tokens]
        logits[tokens] = -math.inf
        if row.best == -math.inf:
            row.edit()[tokens] = old


def find(history: Ids, chain: ChainData, vocab_size: int) -> tuple[Ids, Floats]:
    window = history[window_start(len(history), chain) :]
    if length := chain.settings.no_repeat_ngram_size - 1:
        tokens, _ = find_repeats(window, length, length, vocab_size)
    else:
        tokens, _ = count_tokens(window, 0, vocab_size)
    return tokens, np.full(len(tokens), math.inf, np.float32)


def scatter(logits: Tensor, hits: Hits) -> None:
    flat, old = logits.view(-1), logits.take(hits.places)
    flat.index_fill_(0, hits.places, -math.inf)
    others_live = (logits.amax(1) != -math.inf).take(hits.rows)
    flat.scatter_(0, hits.places, old.masked_fill(others_live, -math.inf))
