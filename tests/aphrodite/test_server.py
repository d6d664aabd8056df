"""The engine's server with no flag for the plugin, and its worker in another process."""

import json
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from aphrodite.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from samplerkit import SettingsError
from samplerkit_vllm.aphrodite import register
from tests.aphrodite import offline
from tests.support import reference
from tests.support.environment import CASES, MODEL
from tests.vllm.guarding import GUARD
from tests.vllm.http import CHAT, LOOP, chat, choice_of, complete, events, post, refusal, tokens

DRY = {"dry_multiplier": 5, "dry_allowed_length": 1}


def greedy(tokenizer, prompt, settings, length):
    return reference.greedy(reference.load_model(), prompt, settings, length, tokenizer)


def test_completions(server, tokenizer):
    expected = greedy(tokenizer, tokenizer.encode(LOOP), DRY, 5)
    assert tokens(server, **DRY) == tokens(server, aphrodite_xargs=DRY) == expected
    assert tokens(server) != expected


def test_chat(server, tokenizer):
    response = chat(server, return_token_ids=True, **DRY)
    prompt, answer = response.json()["prompt_token_ids"], choice_of(response)["token_ids"]
    assert answer == greedy(tokenizer, prompt, DRY, len(answer)) != tokens(server, chat)


def test_the_fields_that_chat_drops_are_kept_in_the_engines_units():
    register()
    fields = {"dry_multiplier": 1, "xtc_probability": 1, "epsilon_cutoff": 3e-4, "eta_cutoff": 2}
    request = ChatCompletionRequest(
        model=MODEL, messages=CHAT, skew=0.5, sampler_priority=[13, 0, "dry"], **fields
    )
    stock = request.to_sampling_params.__wrapped__(8, {})
    assert stock.dry_multiplier == stock.xtc_probability == (1 if offline.BEFORE_0_24 else 0)

    params = request.to_sampling_params(8, {})
    assert params.extra_args.pop("order") == ["xtc", "top_k", "top_p", "dry"]
    assert params.extra_args == pytest.approx(fields | {"epsilon_cutoff": 3})
    assert (params.skew, params.dry_multiplier) == (0.5, 0)


def test_sillytaverns_body(server, tokenizer):
    bodies = json.loads((CASES / "sillytavern_request_bodies.json").read_text())["bodies"]
    body = bodies["aphrodite"] | {"model": MODEL, "prompt": LOOP, "max_tokens": 4}
    same = {"dry_multiplier": 0.8, "repetition_penalty": 1.1}
    generated = tokens(server, **body | {"temperature": 0, "xtc_probability": 0})
    assert generated == greedy(tokenizer, tokenizer.encode(LOOP), same, 4)
    assert generated[0] not in tokens(server, **body | {"custom_token_bans": generated[:1]})


@pytest.mark.parametrize("send", [complete, chat])
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_value_is_a_400_that_names_it(server, send, stream):
    bad = {"dry_multiplier": 1, "dry_allowed_length": 0}
    assert "dry_allowed_length" in refusal(send(server, stream=stream, **bad))


def test_beam_search_is_refused_with_these_fields(server):
    assert "beam search" in refusal(complete(server, use_beam_search=True, **DRY))


def test_a_reply_that_the_guard_cuts_within_a_tool_call_ends_with_an_error(server):
    text = {"type": "string", "pattern": "^(ab ){99}$"}
    schema = {"type": "object", "properties": {"text": text}, "required": ["text"]}
    function = {"name": "say", "strict": True, "parameters": schema}
    tools = [{"type": "function", "function": function}]
    fields = {"tools": tools, "tool_choice": "required", "max_tokens": 120, "stream": True}
    *stream, last = events(chat(server, **GUARD, **fields))
    choices = [event["choices"][0] for event in stream]
    assert any(choice["delta"].get("tool_calls") for choice in choices)
    assert not any(choice["finish_reason"] for choice in choices)
    assert "cut short within a tool call" in last["error"]["message"]


def test_a_streamed_message_that_the_guard_ends_says_max_tokens(server):
    # This penalty rewards repeats, so the reply loops at once.
    looping = {"repetition_penalty": 0.01, "ban_eos_token": True}
    body = {"messages": CHAT, "max_tokens": 99, "temperature": 0, "stream": True}
    stream = events(post(server, "messages", body | looping | GUARD))
    (last,) = [event for event in stream if event["type"] == "message_delta"]
    assert last["usage"]["output_tokens"] < 99
    assert last["delta"]["stop_reason"] == "max_tokens"


def test_a_policy_stops_the_start_behind_the_rust_front_end():
    from aphrodite import envs
    from aphrodite.v1.engine.core import EngineCore

    register()
    config = SimpleNamespace(additional_config={"samplerkit": {"loop_guard": True}})
    with (
        patch.object(envs, "APHRODITE_USE_RUST_FRONTEND", True, create=True),
        pytest.raises(SettingsError, match="Rust front end"),
    ):
        EngineCore(config, None, False)
