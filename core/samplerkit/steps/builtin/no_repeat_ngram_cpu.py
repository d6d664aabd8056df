import math

import numpy as np

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.chain_data import ChainData, window_start
from samplerkit.backends.cpu.history_kernels import count_tokens, find_repeats, outside_token_set
from samplerkit.backends.cpu.row import Row
from samplerkit.backends.masking import MASKED_FROM
from samplerkit.backends.plain.hits import mask_hits


def apply(row: Row) -> None:
    logits = row.edit()
    tokens, _ = find(row.history, row.chain, len(logits))
    if len(tokens):
        old = logits[tokens]
        logits[tokens] = -math.inf
        if row.best <= MASKED_FROM:
            row.edit()[tokens] = old


def find(history: Ids, chain: ChainData, vocab_size: int) -> tuple[Ids, Floats]:
    settings = chain.settings
    start = window_start(len(history), chain, settings.no_repeat_ngram_range)
    if settings.no_repeat_ngram_ignore_prompt:
        start = max(start, chain.prompt_length)
    if length := settings.no_repeat_ngram_size - 1:
        tokens, _ = find_repeats(history[start:], length, length, vocab_size)
    else:
        tokens, _ = count_tokens(history[start:], 0, vocab_size)
    tokens = tokens[outside_token_set(tokens, chain.tables["no_repeat_ngram"])]
    return tokens, np.full(len(tokens), math.inf, np.float32)


scatter = mask_hits
