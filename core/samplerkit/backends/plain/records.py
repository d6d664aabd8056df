"""A batch's records and tables on a device. `backends/layout.py` has their format."""

from dataclasses import dataclass

import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.layout import Columns


@dataclass(frozen=True)
class StepRecords:
    """The records as one step reads them. The copies on the host give bounds without a wait."""

    records: Tensor
    tables: Tensor
    columns: Columns
    host_records: Ids
    host_tables: dict[int, Ids]  # By their start in `tables`.

    def column(self, records: Tensor, name: str) -> Tensor:
        """One value of each of these records, as [records, 1]."""
        index, kind = self.columns[name]
        words = (records.view(torch.float32) if kind is float else records).narrow(1, index, 1)
        return words != 0 if kind is bool else words

    def on_host(self, name: str) -> Ids:
        """One value of each slot that has the step on."""
        index, kind = self.columns[name]
        words = self.host_records[self.host_records[:, self.columns["stage"][0]] >= 0, index]
        values: Ids = words.view("float32") if kind is float else words
        return values
