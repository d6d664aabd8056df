from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

# By era. Upstream's pull request 5751 renamed the flag, and 1.1 has none.
MIXED_FLAGS = {"1.0rc": "mixed_sampler", "1.0": "enable_mixed_sampler"}


@dataclass
class KvCacheConfig:
    enable_block_reuse: bool = True


@dataclass
class SpeculativeConfig:
    """Any kind that the PyTorch backend has. _torch/speculative/interface.py at 00458fc2."""

    propose: Callable = lambda ids: []
    one_model: bool = False
    eagle_choices: list | None = None

    @property
    def spec_dec_mode(self):
        return SimpleNamespace(use_one_engine=lambda: self.one_model)


class MedusaDecodingConfig:
    decoding_type = "Medusa"

    @property
    def spec_dec_mode(self):
        """Looked up by name in an enum that lacks it: `from_string` in the file named above."""
        raise KeyError(self.decoding_type.upper())
