"""One server with examples/policy.yaml, for three kinds of client and on every route."""

import json
import re
import time

import anthropic
import httpx
import openai
import pytest

from tests.support import vllm_engine
from tests.support.environment import CASES, ROOT
from tests.vllm.guarding import TEMPLATE
from tests.vllm.http import complete, refusal
from tests.vllm.policies import PROMPT, greedy_text

BODIES = json.loads((CASES / "sillytavern_request_bodies.json").read_text())["bodies"]
ASK = [{"role": "user", "content": PROMPT}]
DRY = {"dry_multiplier": 0.8, "dry_whole_words": True}
CHAT = DRY | {"dry_allowed_length": 3}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    """With DRY among its defaults, so that a reply shows whether they have reached it."""
    path = tmp_path_factory.mktemp("policy") / "policy.yaml"
    defaults = "".join(f"{name}: {value}\n" for name, value in CHAT.items())
    path.write_text((ROOT / "examples/policy.yaml").read_text() + defaults)
    return path


@pytest.fixture(scope="module")
def server(policy):
    with vllm_engine.serve(
        served_model_name=("house", "rp", "ocr"),
        additional_config={"samplerkit": str(policy)},
        chat_template=TEMPLATE,
        enable_auto_tool_choice=True,
        tool_call_parser="hermes",
        logprobs_mode="processed_logprobs",
    ) as url:
        yield url


greedy = pytest.fixture(scope="module", name="greedy")(greedy_text)


def test_a_role_players_zeros_do_not_cancel_what_is_forced(server, greedy):
    sliders = {"model": "rp", "prompt": PROMPT, "max_tokens": 3, "top_k": 1, "xtc_probability": 0}
    body = BODIES["aphrodite"] | sliders | {"dry_multiplier": 0, "repetition_penalty": 1}
    response = complete(server, **body)
    assert response.json()["choices"][0]["text"] == greedy(DRY) != greedy({})
    streamed = complete(server, **body | {"temperature": 1.2, "stream": True})
    preset, steps, bans, forced = streamed.headers["x-samplerkit"].split("; ")[:4]
    # The body's empty list leaves the preset's banned strings in place.
    assert (preset, bans) == ("preset=rp", "bans=rewind")
    assert steps == "steps=loop_guard,banned_strings,dry,top_k,top_p,min_p,temperature"
    assert forced == "forced=dry_allowed_length,dry_multiplier,dry_sequence_breakers"
    too_hot = complete(server, **body | {"temperature": 1.6})
    assert "temperature should be from 0 to 1.5" in refusal(too_hot)


def test_an_agent_gets_its_temperature_and_may_copy(server, greedy, tokenizer):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
    client = openai.OpenAI(base_url=f"{server}/v1", api_key="none")
    raw = client.chat.completions.with_raw_response.create(
        model="house", messages=ASK, tools=tools, max_tokens=3, logprobs=True, top_logprobs=2
    )
    assert raw.headers["x-samplerkit"] == "steps=loop_guard,temperature,top_p"
    choice = raw.parse().choices[0]
    assert choice.message.content == greedy({})
    # At temperature 0.2, top-p leaves one token.
    best, second = choice.logprobs.content[0].top_logprobs
    assert second.logprob < -1000 < best.logprob

    tool = {"name": "f", "input_schema": {"type": "object"}}
    create = anthropic.Anthropic(base_url=server, api_key="none").messages.create
    with_tools = create(model="house", messages=ASK, max_tokens=3, tools=[tool])
    assert with_tools.content[0].text == greedy({})
    plain = create(model="house", messages=ASK, max_tokens=3, extra_body={"temperature": 0})
    assert plain.content[0].text == greedy(CHAT) != greedy({})


def test_an_ocr_pipeline_gets_its_ban_by_the_models_name_or_by_asking(server, greedy):
    client, prompt = openai.OpenAI(base_url=f"{server}/v1", api_key="none"), " a" * 20
    expected = greedy({"no_repeat_ngram_size": 30, "ignore_prompt": True}, prompt, 31)
    by_name = client.completions.create(model="ocr", prompt=prompt, max_tokens=31)
    assert by_name.choices[0].text == expected != " a" * 31
    asked = complete(server, model="house", vllm_xargs={"preset": "ocr"}, max_tokens=1)
    said = "preset=ocr; steps=loop_guard,no_repeat_ngram,temperature"
    assert asked.headers["x-samplerkit"] == said
    shipped = complete(server, model="house", vllm_xargs={"preset": "creative"}, max_tokens=1)
    assert shipped.status_code == 200
    assert "nearest is 'ocr'" in refusal(complete(server, model="house", preset="orc"))


ROUTES = {
    "/v1/completions": {"prompt": PROMPT, "max_tokens": 2},
    "/v1/chat/completions": {"messages": ASK, "max_tokens": 2},
    "/v1/chat/completions/batch": {"messages": [ASK, ASK], "max_tokens": 2},
    "/v1/responses": {"input": PROMPT, "max_output_tokens": 2},
    "/v1/messages": {"messages": ASK, "max_tokens": 2},
    "/invocations": {"messages": ASK, "max_tokens": 2},
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_is_the_same(server, greedy, route):
    def send(**fields):
        body = {"model": "house", "temperature": 0} | ROUTES[route] | fields
        return httpx.post(server + route, json=body, timeout=200)

    default, off = send(), send(dry_multiplier=0)
    assert json.dumps(greedy(CHAT, length=2)) in default.text
    assert json.dumps(greedy({}, length=2)) in off.text
    assert default.headers["x-samplerkit"] == "steps=loop_guard,dry,temperature,min_p"
    for name, value in [("dry_multiplier", "x"), ("temperature", 100)]:
        assert name in refusal(send(**{name: value}))
    length = next(name for name in ROUTES[route] if name.startswith("max_"))
    assert send(**{length: 9000}).status_code == 400


def test_another_routes_fields_do_not_get_around_the_policy(server):
    body = {"model": "house", "prompt": "a", "max_tokens": 9000, "max_completion_tokens": 1}
    assert "from 1 to 8192" in refusal(complete(server, **body))
    body = {"model": "rp", "input": "a", "use_beam_search": True, "temperature": 2}
    assert "from 0 to 1.5" in refusal(httpx.post(f"{server}/v1/responses", json=body))
    body = {"model": "house", "messages": [ASK], "vllm_xargs": "x"}
    assert "xargs" in refusal(httpx.post(f"{server}/v1/chat/completions/batch", json=body))


def test_the_counters(server):
    def count():
        metrics = httpx.get(f"{server}/metrics").text
        found = re.search(r'samplerkit_steps_total\{preset="rp",step="xtc"\} (.*)', metrics)
        return float(found[1]) if found else 0

    before = count()
    assert complete(server, model="rp", prompt=["a", "b"], max_tokens=1).status_code == 200
    assert count() == before + 1


def test_what_gave_a_500_or_did_nothing(server):
    deep = httpx.post(
        f"{server}/v1/completions", content="[" * 5000, headers={"content-type": "text/plain"}
    )
    assert deep.status_code == 400
    only = {
        "model": "house",
        "max_tokens": 1,
        "return_token_ids": True,
        "logit_bias": {"70": 99, "2": 100},
    }
    for ban in [{"ban_eos_token": "true"}, {"vllm_xargs": {"custom_token_bans": [2]}}]:
        assert complete(server, **only, **ban).json()["choices"][0]["token_ids"] == [70]
    grammar = {"model": "house", "ban_eos_token": True, "structured_outputs": {"choice": ["a"]}}
    assert "ban_eos_token" in refusal(complete(server, **grammar))


def test_an_edit_takes_effect_without_a_restart(server, policy):
    with open(policy, "w") as file:
        file.write("limits: {max_tokens: [1, 2]}\n")
    time.sleep(1.1)
    response = complete(server, model="house", max_tokens=None)
    assert response.json()["usage"]["completion_tokens"] == 2
    assert response.headers["x-samplerkit"] == "steps="
