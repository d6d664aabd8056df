"""Release 1.0, whose sampler takes the argmax unless `enable_mixed_sampler` is on."""

from collections import Counter

import pytest
import torch
from starlette.testclient import TestClient

from samplerkit import SettingsError
from samplerkit_trtllm import LogitsProcessor, sampling_params
from tests.trtllm.toys import VOCAB, expected, scramble, tokens

CHANCES = [0.5, 0.3, 0.15, 0.05]
DRAWS = 1000


def fixed(ids):
    return torch.tensor(CHANCES + [0] * (VOCAB - 4)).log().expand(len(ids), VOCAB)


def shares(generated):
    counts = Counter(generated)
    return [counts[token] / len(generated) for token in range(4)]


def about(weights):
    """Three and a half standard deviations, for the likeliest token."""
    return pytest.approx([weight / sum(weights) for weight in weights], abs=0.055)


@pytest.fixture
def release_1_0(trtllm, monkeypatch):
    monkeypatch.setattr(trtllm, "__version__", "1.0.0")
    return lambda model=fixed, **options: trtllm.LLM(model, era="1.0", **options)


def test_the_engine_alone_is_greedy(trtllm, release_1_0):
    params = trtllm.SamplingParams(max_tokens=20, temperature=1.0, top_p=1.0)
    assert tokens(release_1_0().generate([9], params)) == [0] * 20
    assert len(set(tokens(release_1_0(enable_mixed_sampler=True).generate([9], params)))) > 1


@pytest.mark.parametrize(
    ("settings", "mixed", "weights"),
    [
        ({}, False, CHANCES),
        ({"temperature": 2, "top_k": 3}, False, [0.5**0.5, 0.3**0.5, 0.15**0.5, 0]),
        ({"min_p": 0.2}, True, [0.5, 0.3, 0.15, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(release_1_0, settings, mixed, weights):
    llm = release_1_0(enable_mixed_sampler=mixed)
    params = sampling_params(settings | {"seed": 1}, llm, max_tokens=DRAWS)
    assert shares(tokens(llm.generate([9], params))) == about(weights)


def test_it_needs_no_patch(release_1_0, unpatched):
    llm = release_1_0(disable_overlap_scheduler=True)
    params = sampling_params({"seed": 1}, llm, max_tokens=DRAWS)
    assert shares(tokens(llm.generate([9], params))) == about(CHANCES)


def test_a_bare_processor_draws_if_its_request_asks_for_sampling(trtllm, release_1_0):
    def generate(**fields):
        processor = LogitsProcessor({"min_p": 0.2, "seed": 1})
        params = trtllm.SamplingParams(logits_processor=processor, **fields)
        return tokens(release_1_0().generate([9], params))

    drawn = generate(max_tokens=DRAWS, temperature=1.0, top_p=1.0)
    assert shares(drawn) == about([0.5, 0.3, 0.15, 0])
    assert generate(max_tokens=20) == generate(max_tokens=20, temperature=0.0) == [0] * 20


def test_the_draw_follows_the_seed_and_temperature_0_stays_greedy(release_1_0):
    def generate(**settings):
        llm = release_1_0(scramble)
        return tokens(llm.generate([9], sampling_params(settings, llm, max_tokens=12)))

    assert generate(seed=1) == generate(seed=1) != generate(seed=2)
    assert generate() != generate()
    assert generate(temperature=0) == expected([9], {}, 12)


def test_what_would_act_after_the_draw_is_refused_with_the_flags_name(release_1_0):
    with pytest.raises(SettingsError, match="bad_token_ids needs enable_mixed_sampler=True"):
        sampling_params({}, release_1_0(), bad_token_ids=[3])
    params = sampling_params({}, release_1_0(enable_mixed_sampler=True), bad_token_ids=[3])
    assert params.logits_processor is None


def test_drafts_do_not_change_what_is_drawn(trtllm, release_1_0):
    def generate(**options):
        llm = release_1_0(disable_overlap_scheduler=True, **options)
        return tokens(llm.generate([9], sampling_params({"seed": 1}, llm, max_tokens=40)))

    drafter = trtllm.llmapi.SpeculativeConfig(lambda ids: [0, 0])
    assert generate(speculative_config=drafter) == generate() != [0] * 40


def test_the_server_samples_too(release_1_0, patched):
    from tensorrt_llm.serve.openai_server import OpenAIServer

    client = TestClient(OpenAIServer(release_1_0(), "m").app)
    body = {"model": "m", "prompt": [9], "max_tokens": DRAWS, "temperature": 1, "seed": 1}
    answer = client.post("/v1/completions", json=body).json()
    assert shares(answer["choices"][0]["token_ids"]) == about(CHANCES)
