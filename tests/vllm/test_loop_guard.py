"""`vllm serve` with the loop guard as its default, a reasoning parser and a tool parser."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import vllm_engine
from tests.vllm.guarding import LOOP, TEMPLATE, assert_greedy
from tests.vllm.http import chat, choice_of, complete, counter, events, post, refusal

CUT = ("length", "repetition_detected")
ASK = [{"role": "user", "content": LOOP}]


@pytest.fixture(scope="module")
def server():
    with vllm_engine.serve(
        additional_config={
            "samplerkit": {"preset": "agent", "loop_tokens": 16, "loop_data_tokens": 32}
        },
        reasoning_config={
            "reasoning_start_str": "<issue_start>",
            "reasoning_end_str": "<issue_closed>",
        },
        chat_template=TEMPLATE,
        enable_auto_tool_choice=True,
        enable_scale_out=True,
        tool_call_parser="hermes",
    ) as url:
        yield url


def reasons(choice):
    return choice["finish_reason"], choice["stop_reason"]


def test_completions_and_chat_say_why_and_the_metrics_count_it(server, tokenizer):
    story = {"prompt": "Once upon a time, a very", "max_tokens": 34, "return_token_ids": True}
    with ThreadPoolExecutor(3) as pool:
        whole = pool.submit(complete, server, prompt=LOOP, max_tokens=60)
        stream = pool.submit(chat, server, messages=ASK, max_tokens=60, stream=True)
        neighbour = pool.submit(complete, server, **story)
    assert reasons(choice_of(whole.result())) == CUT
    assert whole.result().json()["usage"]["completion_tokens"] == 32
    assert reasons(events(stream.result())[-1]["choices"][0]) == CUT
    assert_greedy(tokenizer, story["prompt"], choice_of(neighbour.result())["token_ids"])
    assert counter(server, "guard_actions", action="end", part="answer") >= 2


def test_the_responses_and_messages_routes_treat_it_as_length(server):
    def send(route, stream):
        body = {"input": LOOP, "max_output_tokens": 60} if route == "responses" else {}
        body = body or {"messages": ASK, "max_tokens": 60}
        response = post(server, route, body | {"temperature": 0, "stream": stream})
        return events(response) if stream else response.json()

    with ThreadPoolExecutor(4) as pool:
        routes = ["responses", "responses", "messages", "messages"]
        response, streamed, message, deltas = pool.map(send, routes, [False, True] * 2)
    for each in (response, streamed[-1]["response"]):
        assert (each["status"], each["usage"]["output_tokens"]) == ("incomplete", 32)
        assert each["incomplete_details"] == {"reason": "max_output_tokens"}
    (delta,) = [event for event in deltas if event["type"] == "message_delta"]
    assert message["stop_reason"] == delta["delta"]["stop_reason"] == "max_tokens"
    assert message["usage"]["output_tokens"] == 32


def test_who_is_guarded(server, tokenizer):
    def outcome(fields):
        response = complete(server, **{"prompt": LOOP, "max_tokens": 38} | fields)
        return choice_of(response)["stop_reason"], response.json()["usage"]["completion_tokens"]

    cases = [
        ({"structured_outputs": {"regex": "( apple river)*"}}, ("repetition_detected", 32)),
        ({"min_tokens": 35}, ("repetition_detected", 35)),
        ({"ignore_eos": True}, (None, 38)),
        ({"loop_guard": False}, (None, 38)),
        ({"vllm_xargs": {"loop_guard": "watch"}}, (None, 38)),
        # There is no room to close this thought.
        ({"prompt": "<issue_start>" + LOOP}, ("repetition_detected", 32)),
    ]
    tokens_in = {"token_ids": tokenizer.encode(LOOP)}
    tokens_in["sampling_params"] = {"temperature": 0, "max_tokens": 38}
    tokens_in["sampling_params"]["extra_args"] = {"loop_tokens": 17}
    with ThreadPoolExecutor(4) as pool:
        raw = pool.submit(
            httpx.post, f"{server}/inference/v1/generate", json=tokens_in, timeout=200
        )
        assert [*pool.map(outcome, [fields for fields, _ in cases])] == [it for _, it in cases]
    assert (
        choice_of(raw.result())["finish_reason"],
        len(choice_of(raw.result())["token_ids"]),
    ) == ("length", 32)
    assert "loop_guard" in refusal(complete(server, loop_guard="maybe", stream=True))


def test_half_a_tool_call_is_not_delivered_as_a_whole_one(server):
    schema = {
        "type": "object",
        "properties": {"text": {"type": "string", "pattern": "^(ab ){99}$"}},
    }
    function = {"name": "say", "strict": True, "parameters": schema | {"required": ["text"]}}
    fields = {"tools": [{"type": "function", "function": function}], "max_tokens": 120}
    chunks = events(chat(server, tool_choice="required", stream=True, **fields))
    assert any(chunk["choices"][0]["delta"].get("tool_calls") for chunk in chunks[:-1])
    assert "cut short within a tool call" in chunks[-1]["error"]["message"]
    whole = choice_of(chat(server, tool_choice="required", **fields))
    assert (reasons(whole), whole["message"].get("tool_calls") or []) == (CUT, [])


def test_a_thought_is_closed_by_the_engines_markers_when_streaming(server, tokenizer):
    prompt = "<issue_start>" + LOOP
    fields = {"max_tokens": 56, "stream": True, "return_token_ids": True, "logprobs": 1}
    chunks = [event["choices"][0] for event in events(complete(server, prompt=prompt, **fields))]
    tokens = [token for chunk in chunks for token in chunk["token_ids"]]
    answer = tokens.index(tokenizer.convert_tokens_to_ids("<issue_closed>")) + 1
    assert "I will answer now." in "".join(chunk["text"] for chunk in chunks)
    assert len(tokens) > answer
    assert sum(len(chunk["logprobs"]["token_logprobs"]) for chunk in chunks) == len(tokens)
    assert_greedy(tokenizer, prompt, tokens, answer)
