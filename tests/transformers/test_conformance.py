from functools import partial

import pytest

from samplerkit_transformers import generate_kwargs
from tests.conformance import Adapter, Conformance
from tests.support import reference
from tests.transformers.batches import left_padded


def generate_row(model, tokenizer, requests, row):
    """One `generate` has one set of settings, so each request runs beside the others' prompts."""
    request, pad = requests[row], tokenizer.pad_token_id
    inputs = left_padded([other.prompt for other in requests], pad)
    if request.embedded:
        inputs["inputs_embeds"] = model.get_input_embeddings()(inputs["input_ids"])
        marked = [other.prompt_with(lambda _: -1) for other in requests]
        inputs["input_ids"] = left_padded(marked, pad)["input_ids"]
    if request.allowed:
        inputs["prefix_allowed_tokens_fn"] = lambda *_: list(request.allowed)
    arguments = generate_kwargs(request.settings, tokenizer)
    output = model.generate(**inputs, **arguments, max_new_tokens=request.length, eos_token_id=None)
    return output[row, -request.length :].tolist()


def generate(model, tokenizer, requests):
    return [generate_row(model, tokenizer, requests, row) for row in range(len(requests))]


class TestConformance(Conformance):
    @pytest.fixture
    def adapter(self, tokenizer):
        model = reference.load_model()
        return Adapter(partial(generate, model, tokenizer), model, tokenizer)
