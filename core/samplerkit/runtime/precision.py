"""Steps work in float32, whatever the logits' type and layout."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from samplerkit.backends.plain.transfer import copy_into


@contextmanager
def as_float32(logits: Tensor) -> Iterator[Tensor]:
    """Contiguous float32 logits to edit. The edits land in `logits`."""
    with torch.inference_mode():
        # For logits that are not aligned, Triton would compile its kernels again.
        if (
            logits.dtype is torch.float32
            and logits.is_contiguous()
            and not logits.storage_offset() % 4
        ):
            yield logits
            return
        work = logits.to(torch.float32, memory_format=torch.contiguous_format, copy=True).detach()
        if logits.dtype is torch.float16:
            # Its lowest value is a mask, but not low enough to be taken for one as a float32.
            lowest = logits == torch.finfo(logits.dtype).min
            work.masked_fill_(lowest, -math.inf)
        yield work
        if logits.dtype is torch.float64:
            work = logits.where(work == logits.float(), work)
        elif logits.dtype is not torch.float32:
            # A live token must not overflow into a masked one.
            largest = torch.finfo(logits.dtype).max
            work = work.clamp(-largest, largest).where(work.isfinite(), work)
        copy_into(logits, logits.where(lowest, work) if logits.dtype is torch.float16 else work)
