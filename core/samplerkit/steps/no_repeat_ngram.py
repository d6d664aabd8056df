"""Mask the tokens that would repeat an n-gram, unless no other token is live."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from samplerkit import host
from samplerkit.steps.base import HistoryStep

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.arrays import Floats, Ids
    from samplerkit.chain import Chain
    from samplerkit.device.rows import Hits
    from samplerkit.host.row import Row


class NoRepeatNgram(HistoryStep):
    name = "no_repeat_ngram"
    switches = ("no_repeat_ngram_size",)

    def find(self, history: Ids, chain: Chain, vocab_size: int) -> tuple[Ids, Floats]:
        window = history[self.window_start(len(history), chain) :]
        if length := chain.settings.no_repeat_ngram_size - 1:
            tokens, _ = host.history_kernels.find_repeats(window, length, length, vocab_size)
        else:
            tokens, _ = host.history_kernels.count_tokens(window, 0, vocab_size)
        return tokens, np.full(len(tokens), math.inf, np.float32)

    def scatter(self, logits: Tensor, hits: Hits) -> None:
        flat, old = logits.view(-1), logits.take(hits.places)
        flat.index_fill_(0, hits.places, -math.inf)
        others_live = (logits.amax(1) != -math.inf).take(hits.rows)
        flat.scatter_(0, hits.places, old.masked_fill(others_live, -math.inf))

    def apply_to_row(self, row: Row) -> None:
        logits = row.edit()
        tokens, _ = self.find(row.history, row.chain, len(logits))
        if len(tokens):
            old = logits[tokens]
            logits[tokens] = -math.inf
            if row.best == -math.inf:
                row.edit()[tokens] = old
