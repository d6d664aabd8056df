"""`vllm serve` with no flag for the plugin."""

import json
import math
import random
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.core.strategies import STATEFUL, STATELESS, choose
from tests.support import reference
from tests.support.environment import CASES, MODEL
from tests.vllm.http import GOING_ON, LOOP, chat, choice_of, complete, post, refusal, tokens

DRY = {"dry_multiplier": 0.8}
BODIES = json.loads((CASES / "sillytavern_request_bodies.json").read_text())["bodies"]


@pytest.fixture
def greedy(tokenizer):
    def continuation(settings, length=5, prompt=None):
        prompt = prompt or tokenizer.encode(LOOP)
        return reference.greedy(reference.load_model(), prompt, settings, length, tokenizer)

    return continuation


def test_completions(server, stock_server, greedy):
    assert tokens(server) == tokens(stock_server) == greedy({})
    assert tokens(server, vllm_xargs=DRY) == tokens(server, **DRY) == greedy(DRY) != greedy({})
    assert tokens(server, **DRY, vllm_xargs={"dry_multiplier": 0}) == greedy({})


def test_chat(server, greedy):
    dry = {"dry_multiplier": 5, "dry_allowed_length": 1}
    response = chat(server, vllm_xargs=dry, return_token_ids=True, **GOING_ON)
    prompt, answer = response.json()["prompt_token_ids"], choice_of(response)["token_ids"]
    assert answer == tokens(server, chat, **dry, **GOING_ON) == greedy(dry, len(answer), prompt)
    assert answer != greedy({}, len(answer), prompt)


def test_sillytaverns_banned_strings(server, tokenizer):
    phrases = [f"phrase {number}" for number in range(2500)] + ["Trains. I"]
    body = BODIES["aphrodite"] | {"model": MODEL, "prompt": LOOP, "max_tokens": 3}
    body |= {"temperature": 0, "dry_multiplier": 0, "xtc_probability": 0, "repetition_penalty": 1}
    plain, banned = tokens(server, **body), tokens(server, **body | {"banned_strings": phrases})
    assert tokenizer.decode(plain) == " trains. I"
    assert banned[0] != plain[0]
    assert "trains. i" not in tokenizer.decode(banned).lower()
    assert "banned_strings" in refusal(complete(server, banned_strings=phrases * 5, stream=True))


def test_the_responses_route(server):
    def answer(**fields):
        body = {"input": f"Repeat after me:{LOOP}", "max_output_tokens": 4, "temperature": 0}
        return post(server, "responses", body | fields).json()["output"][0]["content"][0]["text"]

    assert answer(xtc_probability=1, xtc_threshold=0.01, temperature_last=True) != answer()


def test_without_the_general_plugin_settings_are_refused(stock_server):
    message = refusal(complete(stock_server, vllm_xargs=DRY))
    assert "dry_multiplier" in message
    assert "VLLM_PLUGINS" in message


@pytest.mark.parametrize("send", [complete, chat])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"dry_multiplier": -1}, "dry_multiplier"),
        ({"vllm_xargs": DRY | {"dry_base": "steep"}}, "dry_base"),
        ({"vllm_xargs": {"dry_multipler": 1}}, "'dry_multiplier'"),
        (DRY | {"dry_sequence_breakers": ["x"] * 65}, "at most 64"),
        ({"rep_pen": 1.1, "repetition_penalty": 1.2}, "rep_pen and repetition_penalty"),
        ({"custom_token_bans": [10**6]}, "custom_token_bans"),
        ({"vllm_xargs": {"samplerkit_ticket": 1}}, "reserved"),
    ],
)
def test_a_bad_value_is_a_400_that_names_it(server, send, stream, fields, named):
    assert named in refusal(send(server, stream=stream, **fields))


def test_breakers_at_the_limit_are_served(server, greedy):
    breakers = [f"{number} of many ".ljust(256, "é") for number in range(64)]
    assert tokens(server, **DRY, dry_sequence_breakers=breakers, max_tokens=2) == greedy(DRY, 2)


def test_beam_search_is_refused_with_our_settings_only(server):
    beams = {"use_beam_search": True, "n": 2, "max_tokens": 1}
    for send, fields in [(complete, DRY), (chat, {"vllm_xargs": DRY})]:
        assert "dry_multiplier" in refusal(send(server, **beams, **fields))
    assert complete(server, **beams, dry_multiplier=0).status_code == 200


@pytest.mark.parametrize("client", ["aphrodite", "tabby", "llamacpp"])
def test_sillytaverns_bodies(server, greedy, tokenizer, client):
    def first_token(**changes):
        body = BODIES[client] | {"model": MODEL, "max_tokens": 1, "temperature": 3, "seed": 1}
        return tokens(server, **body | changes)

    assert first_token()
    # With one token left by the cuts, the draw at temperature 3 is certain.
    certain = {"prompt": "I like trains. " * 2 + LOOP, "top_k": 1, "xtc_probability": 0}
    prompt, penalty = tokenizer.encode(certain["prompt"]), {"repetition_penalty": 1.1}
    assert first_token(**certain, dry_multiplier=0) == greedy(penalty, 1, prompt)
    assert first_token(**certain) == greedy(DRY | penalty, 1, prompt) != greedy(penalty, 1, prompt)

    story = {"prompt": "Once upon a time, a very", "top_k": 2, "top_p": 1}
    best = first_token(**story | {"top_k": 1})
    for seed in range(4):
        assert first_token(**story, xtc_probability=1, seed=seed) != best


def test_sillytaverns_tokenize_route(server, tokenizer):
    assert post(server, "tokenize", {"prompt": LOOP}).json()["tokens"] == tokenizer.encode(LOOP)


def test_token_bans_are_masks(server, greedy, tokenizer):
    (best,) = greedy({}, 1)
    for ban in [{"custom_token_bans": [best]}, {"custom_token_bans": f"7, {best}"}]:
        assert tokens(server, max_tokens=1, **ban) != [best]
    assert tokens(server, max_tokens=1, logit_bias=[[best, False], [70, 100]]) == [70]
    # A bias of -100 would not do here: this chain makes all live tokens about equally likely.
    flat = {"temperature": 1, "vllm_xargs": {"temperature": 1e9}, "n": 4, "max_tokens": 2}
    bans = {"custom_token_bans": [70], "ban_eos_token": True, "return_token_ids": True}
    response = complete(server, allowed_token_ids=[70, 71, tokenizer.eos_token_id], **flat, **bans)
    assert [choice["token_ids"] for choice in response.json()["choices"]] == [[71, 71]] * 4


def test_structured_output_stays_valid_under_every_step(server):
    rng = random.Random(0)
    everything = {}
    for choices in STATELESS:
        everything |= choose(rng, choices)
    everything |= {"no_repeat_ngram_size": 1, "dry_multiplier": 100, "temperature": 3}
    schema = {"enum": [[1, 1, 1], "a a a"]}
    for last in STATEFUL:
        fields = everything | choose(rng, last) | {"max_tokens": 30, "seed": 0}
        text = choice_of(complete(server, guided_json=schema, **fields))["text"]
        assert json.loads(text) in schema["enum"]
        text = choice_of(complete(server, structured_outputs={"regex": "(ab){3}"}, **fields))[
            "text"
        ]
        assert text == "ababab"


ODD_VALUES = [
    *(math.nan, math.inf, -math.inf, 1e308, -1e308, 1e-320, 10**30, 2**31, -1, 0, 0.5, 3, True),
    *("", "x", "0.5", "[", "\ud800", "x" * 300_000, None, [], {}, [None], [[1]], {"a": 1}),
    *([1] * 70_000, ["\ud800"], ["x" * 300], [10**12], ["top_k", "dry"]),
]


def test_hundreds_of_good_and_bad_requests(server, greedy):
    rng = random.Random(0)

    def random_fields():
        fields = {}
        for choices in rng.sample(STATELESS + STATEFUL, 3):
            fields |= choose(rng, choices)
        for _ in range(rng.choice([1, 1, 2])):
            name = rng.choice([*fields, "order", "seed", "dry_sequence_breakers"])
            fields[name] = rng.choice(ODD_VALUES)
        fields = rng.choice([fields, {"vllm_xargs": fields}])
        return {"temperature": 1, "stream": rng.random() < 0.3, "max_tokens": 2} | fields

    def send(fields):
        """A request for which only these two tokens are right."""
        return complete(server, allowed_token_ids=[70, 71], return_token_ids=True, **fields)

    requests = [random_fields() for _ in range(300)]
    with ThreadPoolExecutor(4) as pool:
        neighbours = []
        answers = []
        for number, fields in enumerate(requests):
            answers.append(pool.submit(send, fields))
            if number % 50 == 0:
                neighbours.append(pool.submit(tokens, server, **DRY))

    served = 0
    for fields, answer in zip(requests, answers, strict=True):
        response = answer.result()
        if response.status_code != 200:
            names = fields.get("vllm_xargs", fields)
            assert any(name in refusal(response) for name in [*names, "vllm_xargs"]), response.text
            continue
        drawn = ",".join(re.findall(r'"token_ids":\[([\d,]+)\]', response.text))
        assert re.fullmatch("7[01],7[01]", drawn), (fields, response.text)
        served += 1
    assert 30 < served < 270
    assert [neighbour.result() for neighbour in neighbours] == [greedy(DRY)] * 6
    assert httpx.get(f"{server}/health").status_code == 200
