import math

import numpy as np
from torch import Tensor

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.chain_data import ChainData, window_start
from samplerkit.backends.cpu.history_kernels import count_tokens, outside_token_set
from samplerkit.backends.cpu.jit import FLOAT, INDICES, LOGITS, kernel
from samplerkit.backends.cpu.logits_kernels import LEAST_LIVE
from samplerkit.backends.cpu.row import Row
from samplerkit.backends.plain.hits import Hits
from samplerkit.steps.builtin.penalties import LARGEST_LOGIT, LEAST_LOGIT, penalise


def apply(row: Row) -> None:
    logits = row.edit()
    tokens, amounts = find(row.history, row.chain, len(logits))
    _penalise(logits, tokens, amounts, row.settings.repetition_penalty)


def find(history: Ids, chain: ChainData, vocab_size: int) -> tuple[Ids, Floats]:
    settings = chain.settings
    start = window_start(len(history), chain, settings.penalty_range)
    tokens, counts = count_tokens(history[start:], chain.prompt_length - start, vocab_size)
    if (markers := chain.tables.get("penalties")) is not None:
        kept = outside_token_set(tokens, markers)
        tokens, counts = tokens[kept], counts[kept]
    amounts = counts * settings.frequency_penalty + (counts > 0) * settings.presence_penalty
    return tokens, amounts.clip(-LARGEST_LOGIT, LARGEST_LOGIT).astype("float32")


def scatter(logits: Tensor, hits: Hits) -> None:
    new = penalise(logits.take(hits.places), hits.setting("repetition_penalty"), hits.amounts)
    logits.view(-1).scatter_(0, hits.places, new)


@kernel((LOGITS, INDICES, LOGITS, FLOAT), exact=True)
def _penalise(logits: Floats, tokens: Ids, amounts: Floats, penalty: float) -> None:
    divisor = np.float32(penalty)
    for i in range(len(tokens)):
        old = logits[tokens[i]]
        if LEAST_LIVE <= old < math.inf:
            new = (old / divisor if old > 0 else old * divisor) - amounts[i]
            logits[tokens[i]] = min(max(new, LEAST_LOGIT), LARGEST_LOGIT)
