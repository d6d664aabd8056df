"""The thinking controls, on the stand-in."""

import pytest
from starlette.testclient import TestClient

from samplerkit_trtllm import sampling_params
from tests.trtllm.toys import echo, tokens

# These tokens have ids within the toy model's vocabulary.
MARKERS = {"thinking_start": "<issue_start>", "thinking_end": "<issue_closed>"}
OURS = MARKERS | {"thinking_message": "!", "temperature": 0}
BUDGET = {"thinking_token_budget": 3}


@pytest.fixture
def llm(trtllm, patched, tokenizer):
    llm = trtllm.LLM(echo, pickles=True)
    llm.tokenizer = tokenizer
    return llm


@pytest.mark.parametrize(
    ("settings", "fields"), [(BUDGET, {}), ({}, BUDGET), ({"answer_tokens": 3}, {})]
)
def test_a_thought_is_closed_by_the_chain_and_not_by_the_engine(llm, tokenizer, settings, fields):
    params = sampling_params(OURS | settings, llm, max_tokens=8, **fields)
    assert params.thinking_token_budget is None
    reply = tokens(llm.generate(tokenizer.encode("<issue_start>$"), params))
    assert tokenizer.decode(reply[:5]) == "$$$!<issue_closed>"


def test_a_served_reply_that_is_cut_within_a_call_fails(llm):
    from tensorrt_llm.serve.openai_server import OpenAIServer

    client = TestClient(OpenAIServer(llm, "m").app)
    guard = {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32, "max_tokens": 50}
    body = guard | {"model": "m", "temperature": 0, "tool_call_start": "<gh_stars>"}
    assert client.post("/v1/completions", json=body | {"prompt": "$"}).status_code == 200
    cut = client.post("/v1/completions", json=body | {"prompt": "<gh_stars>$"})
    assert "cut short" in cut.text
