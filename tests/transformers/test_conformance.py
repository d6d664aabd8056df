from functools import partial

import pytest
import torch
import transformers

from samplerkit import Chain, apply
from samplerkit_transformers import generate_kwargs
from tests.conformance import Adapter, Conformance
from tests.conformance.oracle import Oracle
from tests.support import reference
from tests.transformers.batches import left_padded


def generate_row(model, pad, arguments, requests, row):
    """One `generate` has one set of settings, so each request runs beside the others' prompts."""
    request = requests[row]
    inputs = left_padded([other.prompt for other in requests], pad)
    if request.embedded:
        inputs["inputs_embeds"] = model.get_input_embeddings()(inputs["input_ids"])
        marked = [other.prompt_with(lambda _: -1) for other in requests]
        inputs["input_ids"] = left_padded(marked, pad)["input_ids"]
    if request.allowed:
        inputs["prefix_allowed_tokens_fn"] = lambda *_: list(request.allowed)
    output = model.generate(**inputs, **arguments, max_new_tokens=request.length, eos_token_id=None)
    return output[row, -request.length :].tolist()


def adapter_of(model, tokenizer, make_arguments):
    """Like a program that makes a processor once, and uses it whenever the settings are equal."""
    made = {}

    def arguments_for(settings):
        if repr(settings) not in made:
            made[repr(settings)] = make_arguments(settings, tokenizer)
        return made[repr(settings)]

    def generate(requests):
        run = partial(generate_row, model, tokenizer.pad_token_id)
        return [run(arguments_for(r.settings), requests, row) for row, r in enumerate(requests)]

    return Adapter(generate, model, tokenizer)


class TestConformance(Conformance):
    @pytest.fixture
    def adapter(self, tokenizer):
        return adapter_of(reference.load_model(), tokenizer, generate_kwargs)


class KeepsItsFirstPrompt(transformers.LogitsProcessor):
    """Right in its first `generate` only."""

    def __init__(self, settings, tokenizer):
        self.chain, self.prompt = Chain(settings, tokenizer), None

    def __call__(self, input_ids, scores):
        self.prompt = input_ids if self.prompt is None else self.prompt
        history = torch.cat([self.prompt, input_ids[:, self.prompt.shape[1] :]], 1)
        return apply(scores, history, [self.chain])


def test_what_lingers_in_a_processor_is_caught(tokenizer):
    def faulty_arguments(settings, tokenizer):
        return {"do_sample": False, "logits_processor": [KeepsItsFirstPrompt(settings, tokenizer)]}

    oracle = Oracle(adapter_of(reference.load_model(), tokenizer, faulty_arguments))
    Conformance.test_the_newest_token_counts(oracle)
    with pytest.raises(AssertionError, match=r"token 0 of .* should be .*no_repeat_ngram_size"):
        Conformance.test_a_plain_request_after_a_tuned_one_gets_the_stock_tokens(oracle)
