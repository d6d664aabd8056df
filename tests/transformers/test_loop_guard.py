import pytest
import torch

from samplerkit import SettingsError
from samplerkit_transformers import LogitsProcessor, generate_kwargs
from tests.support.loop_definition import find_loop
from tests.transformers.batches import left_padded

GUARD, END = {"loop_guard": True, "loop_tokens": 16}, 63
INPUTS = left_padded([[1, 2, 3], [4]])


def allowed(row, ids):
    """The first row can only loop. The second counts up."""
    return [7, END] if row == 0 else [8 + len(ids)]


def run(model, **arguments):
    bias = {"sequence_bias": [[[END], -100.0]], "prefix_allowed_tokens_fn": allowed}
    return model.generate(**INPUTS, **bias, max_new_tokens=40, eos_token_id=END, **arguments)


def test_a_looping_row_ends_and_the_processor_says_which(tiny):
    arguments = generate_kwargs(GUARD)
    stock, guarded = run(tiny), run(tiny, **arguments)
    assert find_loop(stock[0, 3:], [1, 2, 3], 16) == 32
    assert guarded[0, 3:36].tolist() == [7] * 32 + [END]
    assert torch.equal(guarded[1], stock[1])
    assert arguments["logits_processor"][0].looped(guarded) == [True, False]


def test_alone_it_leaves_generates_own_sampling_as_it_is(tiny):
    def sample(**arguments):
        torch.manual_seed(0)
        own = {"do_sample": True, "top_k": 3, "temperature": 2.0, "eos_token_id": END}
        return tiny.generate(**INPUTS, max_new_tokens=12, **own | arguments)

    assert torch.equal(sample(**generate_kwargs(GUARD)), sample())


def test_without_an_end_token_it_is_refused(tiny):
    with pytest.raises(SettingsError, match="loop_guard"):
        tiny.generate(**INPUTS, max_new_tokens=1, logits_processor=[LogitsProcessor(GUARD)])
