"""Leaving an engine only certain tokens to draw, as when a request has to end."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from samplerkit.backends.masking import MASKED_FROM
from samplerkit.backends.plain.transfer import copy_into, upload


def keep_only(row: Tensor, tokens: Sequence[int]) -> None:
    """A masked token stays masked, so the row is left alone while none of `tokens` is live."""
    if inside := [token for token in tokens if 0 <= token < len(row)]:
        with torch.inference_mode():
            ids = upload(np.array(inside, np.int64), row.device)
            kept = row.index_select(0, ids)
            forced = torch.full_like(row, -math.inf).index_copy_(0, ids, kept)
            copy_into(
                row, forced.where((kept > max(MASKED_FROM, torch.finfo(row.dtype).min)).any(), row)
            )
