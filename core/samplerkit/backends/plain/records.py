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
    # The tables that are on the device, and after them those that did not fit there.
    resident_tables: Tensor
    spilled_tables: Tensor
    columns: Columns
    host_records: Ids
    host_tables: dict[int, Ids]  # By their start.

    def column(self, records: Tensor, name: str) -> Tensor:
        """One value of each of these records, as [records, 1]."""
        index, kind = self.columns[name]
        words = (records.view(torch.float32) if kind is float else records).narrow(1, index, 1)
        return words != 0 if kind is bool else words

    def words(self, index: Tensor) -> Tensor:
        """Words of the tables. An index past their end gives any word."""
        size = len(self.resident_tables)
        resident = self.resident_tables.take(index.clamp(0, size - 1))
        if self.spilled_tables is self.resident_tables:
            return resident
        spilled = self.spilled_tables.take((index - size).clamp(0, len(self.spilled_tables) - 1))
        return resident.where(index < size, spilled)

    def tables_on_host(self) -> list[Ids]:
        """The distinct tables of the slots that have the step on."""
        return [self.host_tables[start] for start in set(self.on_host("table").tolist())]

    def on_host(self, name: str) -> Ids:
        """One value of each slot that has the step on."""
        index, kind = self.columns[name]
        words = self.host_records[self.host_records[:, self.columns["stage"][0]] >= 0, index]
        values: Ids = words.view("float32") if kind is float else words
        return values
