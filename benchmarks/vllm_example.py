"""The DRY example from vLLM 0.35.0's source distribution, as a peer. It needs vLLM installed."""

import runpy
from types import SimpleNamespace

import numpy as np
import torch

from tests.support.environment import MODEL


def example_step(path, tokens, vocab_size, settings):
    """A function that applies the example to logits, with the rows of `tokens` as histories."""
    from vllm import SamplingParams
    from vllm.config import ModelConfig

    rows, length = tokens.shape
    config = SimpleNamespace(speculative_config=None, model_config=ModelConfig(MODEL))
    states = SimpleNamespace(
        max_num_reqs=rows,
        vocab_size=vocab_size,
        device=tokens.device,
        all_token_ids=SimpleNamespace(gpu=tokens.int()),
    )
    processor = runpy.run_path(path)["DryState"](config, states)
    own = {name: settings[name] for name in ("dry_multiplier", "dry_base") if name in settings}
    for row in range(rows):
        processor.add_request(row, SamplingParams(extra_args=own))
    processor.apply_staged_writes()
    context = SimpleNamespace(
        idx_mapping_np=np.arange(rows),
        idx_mapping=torch.arange(rows, device=tokens.device),
        seq_lens_upper_bound_np=np.full(rows, length),
    )
    return lambda logits: processor.apply(logits, context)
