"""The oracle with the plain definitions in place of the core, so that they check the core too."""

import functools
from dataclasses import replace

import torch

from samplerkit.testing import oracle
from samplerkit.testing.adapter import Adapter
from samplerkit.testing.prompts import looping_prompt, repeats
from tests.support import reference
from tests.support.tokenizers import MADE_UP_WORDS

__all__ = ["Oracle", "adapter_for_model", "logits_of", "repeats"]

_looping_prompt = functools.cache(looping_prompt)


@functools.cache
def logits_of(model):
    @torch.inference_mode()
    def logits(ids):
        return model(torch.tensor([ids], device=model.device), use_cache=False).logits[0]

    return logits


def adapter_for_model(generate, model, tokenizer=None, **facts):
    """`model` has the engine's weights in transformers, in float32 or better."""
    return Adapter(generate, logits_of(model), tokenizer, **facts)


def with_made_up_words(oracle):
    """For the one check that needs a tokenizer, on a tiny model that has none."""
    oracle.adapter = replace(oracle.adapter, tokenizer=MADE_UP_WORDS)
    return oracle


class Oracle(oracle.Oracle):
    def __init__(self, adapter):
        super().__init__(adapter, _looping_prompt(adapter.logits, adapter.tokenizer))

    def steps(self, job):
        facts = len(job.prompt), self.adapter.tokenizer, self.adapter.end_ids
        plain = reference.plain_request(job.settings, *facts)
        return lambda row, history: row.new_tensor(plain(row.tolist(), history))
