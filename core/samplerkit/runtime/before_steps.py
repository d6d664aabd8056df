"""What happens to a row before its steps run: forced tokens, a retry's bans, and its part."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import History, Ids
from samplerkit.backends.masking import MASKED_FROM
from samplerkit.backends.plain.transfer import copy_into, upload
from samplerkit.reply.parts import Part
from samplerkit.runtime.chain import Chain


def prepare(row: Tensor, history: History | None, chain: Chain) -> Part:
    """Edits the row, and returns the part whose settings it is to run with."""
    with torch.inference_mode():
        if tokens := chain.forced(history):
            keep_only(row, tokens)
        if history is None or chain.error is not None:
            return Part.ANSWER
        if chain.retry is not None and chain.retry[0] == len(history):
            _ban(row, chain.retry[1:])
        recipe = chain.recipe
        if recipe.parts is None or len(history) < chain.prompt_length:
            return Part.ANSWER
        ids = chain.reader.read(history)
        part, end_token = chain.progress.parts.after(recipe.parts, ids, chain.prompt_length)
        if recipe.answer_ends is not None and 0 <= end_token < len(row):
            _give_to(row, recipe.answer_ends, end_token)
        return part if len(recipe.samplers) > 1 else Part.ANSWER


def keep_only(row: Tensor, tokens: Sequence[int]) -> None:
    """A masked token stays masked, so the row is left alone while none of `tokens` is live."""
    ids = _inside(row, tokens)
    kept = row.index_select(0, ids)
    forced = torch.full_like(row, -math.inf).index_copy_(0, ids, kept)
    copy_into(row, forced.where(_is_live(kept).any(), row))


def _ban(row: Tensor, tokens: Ids) -> None:
    banned = row.index_fill(0, _inside(row, tokens.tolist()), -math.inf)
    copy_into(row, banned.where(_is_live(banned).any(), row))


def _give_to(row: Tensor, ends: Ids, marker: int) -> None:
    ids = _inside(row, [marker, *ends.tolist()])
    old = row.index_select(0, ids)
    new = torch.full_like(old, -math.inf)
    copy_into(new.narrow(0, 0, 1), old.float().logsumexp(0, keepdim=True))
    row.index_copy_(0, ids, new.where(_is_live(old.narrow(0, 0, 1)), old))


def _inside(row: Tensor, tokens: Sequence[int]) -> Tensor:
    return upload(np.array([it for it in tokens if 0 <= it < len(row)], np.int64), row.device)


def _is_live(logits: Tensor) -> Tensor:
    return logits > max(MASKED_FROM, torch.finfo(logits.dtype).min)
