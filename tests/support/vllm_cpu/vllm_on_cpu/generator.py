"""Model Runner V1 rewinds a seeded request's generator after a chunk that samples nothing."""

import torch


class Generator(torch.Generator):
    """Only a GPU's has an offset. Without the rewind, seeded draws depend on the chunks."""

    def get_offset(self):
        return 0

    def set_offset(self, _):
        return self
