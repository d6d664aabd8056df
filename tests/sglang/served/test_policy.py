"""examples/policy.yaml, for three kinds of client and on every route."""

import json

import httpx
import openai
import pytest

from tests.sglang.served.http import answer, generate, refusal
from tests.support.environment import CASES, MODEL, ROOT
from tests.vllm.http import choice_of, complete, counter
from tests.vllm.policies import PROMPT, greedy_text

BODIES = json.loads((CASES / "sillytavern_request_bodies.json").read_text())["bodies"]
ASK = [{"role": "user", "content": PROMPT}]
DRY = {"dry_multiplier": 0.8, "dry_whole_words": True}
CHAT = DRY | {"dry_allowed_length": 3}
# With DRY among its defaults, so that a reply shows whether they have reached it.
POLICY = (ROOT / "examples/policy.yaml").read_text()
POLICY += "".join(f"{name}: {value}\n" for name, value in CHAT.items())


greedy = pytest.fixture(scope="module", name="greedy")(greedy_text)


@pytest.mark.parametrize("api_type", BODIES)
def test_a_role_players_zeros_do_not_cancel_what_is_forced(server, greedy, api_type):
    sliders = {"model": "rp", "prompt": PROMPT, "max_tokens": 3, "top_k": 1, "xtc_probability": 0}
    penalties = {"repetition_penalty", "rep_pen", "repeat_penalty"} & BODIES[api_type].keys()
    body = BODIES[api_type] | sliders | {"dry_multiplier": 0} | dict.fromkeys(penalties, 1)
    response = complete(server, **body)
    assert choice_of(response)["text"] == greedy(DRY) != greedy({})
    assert response.headers["x-samplerkit"].startswith("preset=rp; steps=loop_guard,")
    assert "from 0 to 1.5" in refusal(complete(server, **body | {"temperature": 1.6}))


def test_the_openai_client(server, greedy):
    client = openai.OpenAI(base_url=f"{server}/v1", api_key="none")
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
    raw = client.chat.completions.with_raw_response.create(
        model="house", messages=ASK, tools=tools, max_tokens=3, stream=True
    )
    assert raw.headers["x-samplerkit"] == "steps=loop_guard,temperature,top_p"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in raw.parse()) == greedy({})

    prompt, ban = " a" * 20, {"no_repeat_ngram_size": 30, "ignore_prompt": True}
    by_name = client.completions.create(model="ocr", prompt=prompt, max_tokens=31)
    assert by_name.choices[0].text == greedy(ban, prompt, 31) != " a" * 31
    with pytest.raises(openai.BadRequestError, match="nearest is 'ocr'"):
        client.completions.create(model="house", prompt="a", extra_body={"preset": "orc"})


ROUTES = {
    "/v1/completions": {"prompt": PROMPT, "max_tokens": 2},
    "/v1/chat/completions": {"messages": ASK, "max_tokens": 2},
    "/v1/responses": {"input": PROMPT, "max_output_tokens": 2},
    "/v1/messages": {"messages": ASK, "max_tokens": 2},
    "/invocations": {"messages": ASK, "max_tokens": 2},
    "/generate": {"max_new_tokens": 2},
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_is_the_same(server, greedy, route):
    def send(**fields):
        fields = {"temperature": 0} | ROUTES[route] | fields
        if route == "/generate":
            return generate(server, text=PROMPT, sampling_params=fields)
        return httpx.post(server + route, json={"model": MODEL} | fields, timeout=200)

    default, off = send(), send(dry_multiplier=0)
    assert json.dumps(greedy(CHAT, length=2)) in default.text
    assert json.dumps(greedy({}, length=2)) in off.text
    assert default.headers["x-samplerkit"] == "steps=loop_guard,dry,temperature,min_p"
    for name, value in [("dry_multiplier", "x"), ("temperature", 100)]:
        assert name in refusal(send(**{name: value}))
    length = next(name for name in ROUTES[route] if name.startswith("max_"))
    assert "from 1 to 8192" in refusal(send(**{length: 9000}))


def test_ollamas_route_gets_the_policy_too(server, greedy):
    options = {"temperature": 0, "num_predict": 2}
    body = {"model": "house", "prompt": PROMPT, "stream": False, "options": options}
    reply = answer(httpx.post(f"{server}/api/generate", json=body, timeout=200))
    assert reply["response"] == greedy(CHAT, length=2)


def test_another_routes_fields_do_not_get_around_the_policy(server):
    assert "from 1 to 8192" in refusal(complete(server, max_tokens=9000, max_completion_tokens=1))
    for beams in ({"use_beam_search": True}, {"beam_width": 2}):
        assert "from 0 to 1.5" in refusal(complete(server, model="rp", temperature=2, **beams))


def test_scores_and_health_checks_are_left_alone(server):
    scored = generate(server, text="a b", sampling_params={"max_new_tokens": 0})
    assert answer(scored)["output_ids"] == []
    assert scored.headers["x-samplerkit"] == "steps=loop_guard"
    health = httpx.get(f"{server}/health_generate", timeout=200)
    assert (health.status_code, health.headers.get("x-samplerkit")) == (200, None)


def test_a_request_is_counted_once(server):
    def send():
        assert complete(server, model="rp", prompt=["a", "b"], max_tokens=1).status_code == 200
        return counter(server, "steps", preset="rp", step="xtc")

    assert send() + 1 == send()
