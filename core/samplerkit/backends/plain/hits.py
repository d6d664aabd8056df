"""What a step found in histories on the host, moved to the device that has the logits."""

from dataclasses import dataclass

from torch import Tensor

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
