"""What a step found in histories on the host, moved to the device that has the logits."""

import math
from dataclasses import dataclass

from torch import Tensor

from samplerkit.backends.masking import MASKED_FROM
from samplerkit.backends.plain.records import StepRecords


@dataclass
class Hits:
    # Indices into the flattened logits, distinct. A row's number is its slot.
    places: Tensor
    amounts: Tensor
    records: StepRecords
    vocab_size: int

    @property
    def rows(self) -> Tensor:
        return self.places // self.vocab_size

    def setting(self, name: str) -> Tensor:
        return self.records.column(self.records.records, name).take(self.rows)


def mask_hits(logits: Tensor, hits: Hits) -> None:
    """A row in which no live token would stay is left alone."""
    flat, old = logits.view(-1), logits.take(hits.places)
    flat.index_fill_(0, hits.places, -math.inf)
    others_live = (logits > MASKED_FROM).any(1).take(hits.rows)
    flat.scatter_(0, hits.places, old.masked_fill(others_live, -math.inf))
