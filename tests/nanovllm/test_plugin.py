import pytest
import torch
from nanovllm import SamplingParams

import samplerkit_patches
from samplerkit import SettingsError
from samplerkit_nanovllm import attach, looped
from tests.conformance import Adapter, Conformance
from tests.support import reference
from tests.support.nanovllm import generate, load_llm, load_model

PROMPT, LENGTH = [1, 2, 3, 4, 5], 16
NO_REPEATS = {"temperature": 0, "no_repeat_ngram_size": 1}


def params_for(request):
    def constrain(input_ids, logits):
        # The engine has no prompt embeddings, so the hook is shown what they would look like.
        input_ids[0, list(request.embedded)] = -1
        return logits.new_tensor([reference.mask(logits[0].tolist(), request.allowed)])

    params = SamplingParams(max_tokens=request.length, logits_processor=constrain)
    return attach(params, request.settings)


def run(requests):
    return generate([request.prompt for request in requests], [*map(params_for, requests)])


class TestConformance(Conformance):
    @pytest.fixture
    def adapter(self):
        return Adapter(run, load_model())


def test_shared_params_give_each_prompt_its_own_chain():
    settings = {**NO_REPEATS, "ignore_prompt": True}
    prompts = [PROMPT, list(range(40))]
    expected = [reference.greedy(load_model(), prompt, settings, LENGTH) for prompt in prompts]
    assert generate(prompts, attach(SamplingParams(max_tokens=LENGTH), settings)) == expected


def test_unseeded_prompts_toss_their_own_coins():
    coin = {"top_k": 2, "xtc_probability": 0.5, "xtc_threshold": 1e-6, "temperature": 0}
    params = attach(SamplingParams(max_tokens=40), {**coin, "temperature_last": True})
    one, other = generate([PROMPT] * 2, params)
    assert one != other


@torch.no_grad()
def test_the_chain_follows_cfg():
    other, tokens = [9, 8, 7], []
    for _ in range(LENGTH):
        wanted, unwanted = (
            load_model()(torch.tensor([prompt + tokens])).logits[0, -1]
            for prompt in (PROMPT, other)
        )
        guided = (unwanted + 2 * (wanted - unwanted)).tolist()
        tokens.append(reference.best(reference.plain_request(NO_REPEATS)(guided, PROMPT + tokens)))
    params = attach(SamplingParams(max_tokens=LENGTH, cfg_scale=2), NO_REPEATS)
    assert generate([PROMPT], params, unconditional_prompts=[other]) == [tokens]


def test_the_params_own_cuts_count_and_they_are_not_changed():
    params = SamplingParams(max_tokens=LENGTH, temperature=1.5, top_p=0.01)
    attached = attach(params, {"no_repeat_ngram_size": 1})
    assert params == SamplingParams(max_tokens=LENGTH, temperature=1.5, top_p=0.01)
    assert generate([PROMPT], attached) == [
        reference.greedy(load_model(), PROMPT, NO_REPEATS, LENGTH)
    ]


def test_empty_settings_leave_the_params_as_they_are():
    params = SamplingParams(top_k=3)
    assert attach(params, {}) == params


def test_the_engines_own_penalty_works_or_is_refused():
    params = SamplingParams(max_tokens=LENGTH, repetition_penalty=1.3)
    with pytest.raises(SettingsError, match=r"repetition_penalty.*nanovllm\.ignored-settings"):
        attach(params, {"temperature": 0})
    samplerkit_patches.apply("nanovllm")
    same = {"repetition_penalty": 1.3, "ignore_prompt": True, "temperature": 0}
    expected = [reference.greedy(load_model(), PROMPT, same, LENGTH)]
    assert generate([PROMPT], attach(params, {"temperature": 0})) == expected
    assert generate([PROMPT], attach(params, same)) == expected


def test_attaching_twice_is_refused():
    with pytest.raises(SettingsError, match="already"):
        attach(attach(SamplingParams(), NO_REPEATS), NO_REPEATS)


def test_the_loop_guard_ends_a_loop_and_says_so(monkeypatch, tokenizer):
    end = tokenizer.eos_token_id
    monkeypatch.setattr(load_llm().scheduler, "eos", end)

    def only_loop(input_ids, logits):
        looping = torch.full_like(logits, -torch.inf)
        looping[0, [7, end]] = logits.new_tensor([0, -1000])
        return looping

    own = SamplingParams(max_tokens=40, temperature=0.5, top_k=5, logits_processor=only_loop)
    params = attach(own, {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32}, tokenizer)
    assert (params.temperature, params.top_k) == (0.5, 5)
    (guarded,), (stock,) = generate([PROMPT], params), generate([PROMPT], own)
    assert (guarded, stock) == ([7] * 32 + [end], [7] * 40)
    assert (looped(params, PROMPT, guarded), looped(params, PROMPT, [7] * 9)) == (True, False)


def test_answer_tokens_closes_a_thought_in_time(tokenizer):
    markers = {"thinking_start": "<issue_start>", "thinking_end": "<issue_closed>"}
    settings = markers | {"answer_tokens": 3, "thinking_message": ""}
    prompt, (end,) = (tokenizer.encode(marker) for marker in markers.values())
    (tokens,) = generate([prompt], attach(SamplingParams(max_tokens=8), settings, tokenizer))
    assert tokens.index(end) == 8 - 3 - 1
