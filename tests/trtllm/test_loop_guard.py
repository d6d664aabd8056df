"""The loop guard, and a server's policy, on the stand-in."""

import json

import pytest
from starlette.testclient import TestClient

from samplerkit import SettingsError
from samplerkit_trtllm import sampling_params
from tests.trtllm.toys import echo, expected, scramble, tokens

GUARD, END = {"loop_guard": True, "loop_tokens": 16}, 39


def params_for(llm, **fields):
    return sampling_params(GUARD | {"temperature": 0}, llm, max_tokens=50, end_id=END, **fields)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_loop_ends_as_length_and_its_neighbour_goes_on(trtllm, overlap):
    llm = trtllm.LLM(echo, disable_overlap_scheduler=not overlap, pickles=True)
    params = params_for(llm)
    looping = llm.generate_async([5], params)
    assert tokens(llm.generate([6], trtllm.SamplingParams(max_tokens=40))) == [6] * 40
    (reply,) = looping.result().outputs
    assert (reply.token_ids, reply.finish_reason) == ([5] * 32, "length")
    assert params.logits_processor.looped([5], reply.token_ids)
    assert len(tokens(llm.generate([5], params_for(llm, min_tokens=40)))) == 40


def test_without_the_patches_it_ends_by_the_end_token(trtllm, unpatched):
    llm = trtllm.LLM(echo, disable_overlap_scheduler=True)
    params = params_for(llm)
    reply = tokens(llm.generate([5], params))
    assert reply == [5] * 32 + [END]
    assert [params.logits_processor.looped([5], it) for it in (reply, [5, END])] == [True, False]
    with pytest.raises(SettingsError, match="loop_guard"):
        params_for(llm, ignore_eos=True)


@pytest.fixture
def serve(trtllm, patched, monkeypatch, tmp_path):
    from tensorrt_llm.serve.openai_server import OpenAIServer

    def serve(model, policy):
        (path := tmp_path / "policy.json").write_text(json.dumps(policy))
        monkeypatch.setenv("SAMPLERKIT_CONFIG", str(path))
        client = TestClient(OpenAIServer(trtllm.LLM(model), "m").app)
        body = {"model": "m", "prompt": [0, 1, 2, 0, 1], "stop_token_ids": [END]}
        return lambda **fields: client.post("/v1/completions", json=body | fields)

    return serve


def reply_of(response):
    assert response.status_code == 200, response.text
    return json.loads(response.text.removeprefix("data:"))["choices"][0]["token_ids"]


def test_a_servers_default_guard(serve):
    post = serve(echo, GUARD)
    assert len(reply_of(post(max_tokens=50, temperature=0))) == 32
    assert len(reply_of(post(max_tokens=50, temperature=0, ignore_eos=True))) == 50


@pytest.mark.parametrize("stream", [False, True])
def test_a_policy(serve, stream):
    dry = {"dry_multiplier": 3, "dry_allowed_length": 1}
    presets = {"m": {"force": dry}, "short": {"max_tokens": 3}}
    post = serve(scramble, {"temperature": 0, "presets": presets, "limits": {"max_tokens": [1, 9]}})
    response = post(dry_multiplier=0, stream=stream)
    assert reply_of(response) == expected([0, 1, 2, 0, 1], dry, 9)
    said = "preset=m; steps=dry,temperature; forced=dry_multiplier"
    assert response.headers["x-samplerkit"] == said
    assert len(reply_of(post(preset="short", stream=stream))) == 3
    assert "max_tokens should be from 1 to 9" in post(max_tokens=10, stream=stream).text


def test_a_route_that_would_escape_the_policys_rules_is_refused(trtllm, patched, monkeypatch):
    from tensorrt_llm.serve.openai_server import OpenAIServer

    def status(policy):
        monkeypatch.setenv("SAMPLERKIT_CONFIG", json.dumps(policy))
        client = TestClient(OpenAIServer(trtllm.LLM(echo), "m").app)
        return client.post("/v1/responses", json={}).status_code

    # The stand-in has no such route.
    assert [status({"force": {"min_p": 0.1}}), status({"min_p": 0.1})] == [400, 404]


def test_with_loop_finish_a_cut_is_an_error(trtllm):
    llm = trtllm.LLM(echo)
    settings = GUARD | {"temperature": 0, "loop_finish": "error"}
    with pytest.raises(Exception, match="cut short: repetition_detected"):
        llm.generate([5], sampling_params(settings, llm, max_tokens=50, end_id=END))
