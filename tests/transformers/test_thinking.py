"""The thinking controls, through the logits."""

import pytest

from samplerkit import SettingsError
from samplerkit_transformers import generate_kwargs
from tests.support import reference
from tests.vllm.thinking import OURS, THOUGHT


def reply(tokenizer, settings, length, /, **arguments):
    inputs = tokenizer(THOUGHT, return_tensors="pt")
    arguments |= generate_kwargs(OURS | {"temperature": 0} | settings, tokenizer)
    output = reference.load_model().generate(**inputs, max_new_tokens=length, **arguments)
    return tokenizer.decode(output[0, inputs.input_ids.shape[1] :])


@pytest.mark.parametrize("limit", [{"thinking_token_budget": 2}, {"answer_tokens": 3}])
def test_a_thought_is_closed_and_the_answer_has_its_own_settings(tokenizer, limit):
    settings = limit | {"post_thinking": {"no_repeat_ngram_size": 1}}
    thought, answer = reply(tokenizer, settings, 8).split("<issue_closed>")
    assert thought == " apple river Enough."
    assert answer
    assert not {"apple", "river"} & set(answer.split())


def test_an_end_token_in_a_thought_ends_only_the_thought(tokenizer):
    ending = {"sequence_bias": [[[tokenizer.eos_token_id], 100.0]]}
    assert reply(tokenizer, {"ensure_answer": True}, 4, **ending) == "<issue_closed><|im_end|>"
    with pytest.raises(SettingsError, match="ensure_answer cannot be used with stop strings"):
        reply(tokenizer, {"ensure_answer": True}, 4, stop_strings=["."], tokenizer=tokenizer)
