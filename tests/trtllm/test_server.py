"""trtllm-serve's stand-in: a real FastAPI application whose requests forbid unknown fields."""

import json

import pytest
from starlette.testclient import TestClient

import samplerkit_patches
from samplerkit import SettingsError
from tests.support import reference
from tests.support.environment import MODEL, ROOT
from tests.trtllm.toys import Digits, expected, scramble

PROMPT, LENGTH = [0, 1, 2, 0, 1], 10
DRY = {"dry_multiplier": 3, "dry_allowed_length": 1}
PLAIN = {"temperature": 0}
BODIES = json.loads((ROOT / "tests/cases/sillytavern_request_bodies.json").read_text())["bodies"]


@pytest.fixture
def serve(trtllm):
    from tensorrt_llm.serve.openai_server import OpenAIServer

    return lambda llm=None: TestClient(OpenAIServer(llm or trtllm.LLM(scramble), "m").app)


def post(client, **fields):
    body = {"model": "m", "prompt": PROMPT, "max_tokens": LENGTH, **fields}
    return client.post("/v1/completions", json=body)


def chat(client, text, **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": text}], "max_tokens": LENGTH}
    return client.post("/v1/chat/completions", json=body | fields)


def tokens(response):
    assert response.status_code == 200, response.text
    return json.loads(response.text.removeprefix("data:"))["choices"][0]["token_ids"]


@pytest.mark.parametrize("stream", [False, True])
def test_our_fields_are_rejected_until_patched(serve, stream):
    assert post(serve(), **PLAIN, **DRY, stream=stream).status_code == 400
    samplerkit_patches.apply("trtllm.serve")
    client = serve()
    assert tokens(post(client, **PLAIN, **DRY, stream=stream)) == expected(PROMPT, DRY, LENGTH)
    assert tokens(post(client, **PLAIN, stream=stream)) == expected(PROMPT, {}, LENGTH)


def test_chat_with_a_real_model_and_breakers(trtllm, serve, patched, tokenizer):
    text, settings = " one two three" * 3, {"dry_multiplier": 5, "dry_sequence_breakers": ["\n"]}
    answer = tokens(chat(serve(trtllm.LLM(MODEL)), text, max_tokens=2, **PLAIN, **settings))
    prompt = tokenizer.encode(text)
    assert answer == reference.greedy(reference.load_model(), prompt, settings, 2, tokenizer)
    assert answer != prompt[:2]


def test_clients_spellings_are_understood(serve, patched):
    response = post(serve(), temp="0", rep_pen=3, top_k=-1, seed=-1)
    assert tokens(response) == expected(PROMPT, {"repetition_penalty": 3}, LENGTH)


@pytest.mark.parametrize("kind", ["aphrodite", "tabby", "llamacpp"])
def test_sillytaverns_bodies_are_served(serve, patched, kind):
    # The toy model has no tokenizer, and so no breakers.
    changes = {"prompt": PROMPT, "dry_sequence_breakers": None, "xtc_probability": 0}
    response = post(serve(), **BODIES[kind] | changes | PLAIN | DRY)
    assert tokens(response) == expected(PROMPT, DRY | {"repetition_penalty": 1.1}, 32)


@pytest.mark.parametrize("fields", [{}, {"temperature": 1.5, "top_k": 5, "top_p": 0.9, "seed": 2}])
def test_the_engines_own_fields_give_the_stock_tokens(serve, fields):
    stock = tokens(post(serve(), **fields))
    samplerkit_patches.apply("trtllm")
    assert tokens(post(serve(), **fields)) == stock


def test_a_request_overrides_our_defaults_and_they_the_models(
    trtllm, serve, patched, monkeypatch, tmp_path
):
    preset = tmp_path / "preset.json"
    preset.write_text(json.dumps(PLAIN | DRY))
    monkeypatch.setenv("SAMPLERKIT_CONFIG", str(preset))
    llm = trtllm.LLM(scramble)
    llm._generation_config_explicit_values = {"temperature": 5, "repetition_penalty": 2}
    client, models = serve(llm), {"repetition_penalty": 2}
    assert tokens(post(client)) == expected(PROMPT, DRY | models, LENGTH)
    assert tokens(post(client, dry_multiplier=0)) == expected(PROMPT, models, LENGTH)
    assert tokens(post(client, repetition_penalty=1)) == expected(PROMPT, DRY, LENGTH)


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"tools": [{"type": "function"}]}, {}),
        ({"tools": [{"type": "function"}], "tool_choice": "none"}, DRY),
        ({"response_format": {"type": "json_object"}}, {}),
        ({"response_format": {"type": "json_object"}, **DRY}, DRY),
        ({"response_format": {"type": "text"}}, DRY),
        ({"use_beam_search": True}, {}),
    ],
)
def test_defaults_skip_tools_structured_output_and_beams(
    trtllm, serve, patched, monkeypatch, tmp_path, fields, settings
):
    preset = tmp_path / "preset.json"
    preset.write_text(json.dumps(DRY))
    monkeypatch.setenv("SAMPLERKIT_CONFIG", str(preset))
    llm = trtllm.LLM(scramble)
    llm.tokenizer = Digits()
    response = chat(serve(llm), "01201", **PLAIN, **fields)
    assert tokens(response) == expected(PROMPT, settings, LENGTH)


def test_bad_defaults_stop_the_server_from_starting(trtllm, serve, patched, monkeypatch, tmp_path):
    preset = tmp_path / "preset.json"
    monkeypatch.setenv("SAMPLERKIT_CONFIG", str(preset))
    with pytest.raises(SettingsError, match=r"preset\.json"):
        serve()
    preset.write_text(json.dumps(DRY))
    one_model = trtllm.llmapi.SpeculativeConfig(one_model=True)
    with pytest.raises(SettingsError, match="speculative_config"):
        serve(trtllm.LLM(scramble, speculative_config=one_model))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"dry_multiplier": "lots"}, "dry_multiplier"),
        ({"dry_multipler": 1}, "dry_multipler"),
        ({"xtc_probability": 7}, "xtc_probability"),
        ({**DRY, "dry_sequence_breakers": ["\n"]}, "needs a tokenizer"),
        ({**DRY, "use_beam_search": True, "n": 2}, "use_beam_search"),
        ({**DRY, "colour": "red"}, "colour"),
        ({"custom_token_bans": [3]}, "custom_token_bans"),
        ({"n_predict": LENGTH + 1}, "n_predict"),
        ({"add_bos_token": False}, "add_bos_token"),
    ],
)
def test_a_bad_request_gets_a_400_and_the_server_goes_on(serve, patched, fields, named, stream):
    client = serve()
    response = post(client, **fields, stream=stream)
    assert response.status_code == 400
    # The engine's own validation errors have another shape than its other errors.
    assert named in response.json().get("message", response.json().get("error"))
    assert tokens(post(client, **PLAIN)) == expected(PROMPT, {}, LENGTH)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[1]", b"\xff", pytest.param(b"[" * 10**5, id="deep")]
)
def test_a_body_that_is_no_object_gets_the_engines_own_answer(serve, body):
    def answer():
        headers = {"content-type": "application/json"}
        return serve().post("/v1/completions", content=body, headers=headers).status_code

    stock = answer()
    samplerkit_patches.apply("trtllm")
    assert answer() == stock == 400


@pytest.fixture
def worker(trtllm, patched, monkeypatch, tmp_path):
    """Posts a body as the router of disaggregated serving does, to a server with a policy."""
    from tensorrt_llm.serve.openai_server import OpenAIServer

    policy = {"force": DRY, "limits": {"max_tokens": [1, LENGTH]}}
    (path := tmp_path / "policy.json").write_text(json.dumps(policy))
    monkeypatch.setenv("SAMPLERKIT_CONFIG", str(path))

    def post(body, reads_msgpack=True):
        app = OpenAIServer(trtllm.LLM(scramble), "m", reads_msgpack).app
        headers = {"Content-Type": "application/json", "X-TRTLLM-Msgpack": "1"}
        return TestClient(app).post("/v1/completions", content=body, headers=headers)

    return post


def test_a_policy_holds_for_a_msgpack_body(worker):
    from msgspec.msgpack import encode

    body = {"model": "m", "prompt": PROMPT, "max_tokens": LENGTH, **PLAIN}
    assert expected(PROMPT, DRY, LENGTH) != expected(PROMPT, {}, LENGTH)
    assert tokens(worker(encode(body))) == expected(PROMPT, DRY, LENGTH)
    assert "max_tokens should be" in worker(encode(body | {"max_tokens": 99})).json()["message"]
    for bad in (encode(body)[:-1], encode([1]), encode(body | {1: 2}), b"\x81\xa1\xff\x01"):
        assert worker(bad).status_code == 400


def test_the_header_does_not_take_a_json_body_past_the_policy(worker):
    body = json.dumps({"model": "m", "prompt": PROMPT, "max_tokens": LENGTH, **PLAIN})
    assert tokens(worker(body, reads_msgpack=False)) == expected(PROMPT, DRY, LENGTH)


@pytest.mark.parametrize("config", ["", "no-loops"])
def test_an_image_server_starts(serve, patched, monkeypatch, caplog, config):
    from tensorrt_llm.visual_gen import VisualGen

    monkeypatch.setenv("SAMPLERKIT_CONFIG", config)
    assert serve(VisualGen()).post("/v1/images/generations").json() == {"data": []}
    assert ("generates no text" in caplog.text) == bool(config)
