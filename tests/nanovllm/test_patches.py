import pytest
import torch
from nanovllm import SamplingParams
from transformers import RepetitionPenaltyLogitsProcessor

import samplerkit_patches
from tests.support import reference
from tests.support.nanovllm import generate, load_model
from tests.support.patching import unpatched_and_patched

PROMPT, OTHER, LENGTH = [1, 2, 3, 4, 5], [9, 8, 7], 24


def greedy(**fields):
    return SamplingParams(temperature=1e-5, max_tokens=LENGTH, **fields)


@torch.no_grad()
def by_transformers(penalty, cfg_scale=1):
    """Greedy tokens under transformers' penalty on the completion, then CFG against OTHER."""
    penalise, tokens = RepetitionPenaltyLogitsProcessor(penalty, len(PROMPT)), []
    for _ in range(LENGTH):
        ids, other = torch.tensor([PROMPT + tokens]), torch.tensor([OTHER + tokens])
        wanted = penalise(ids, load_model()(ids).logits[:, -1])
        unwanted = load_model()(other).logits[:, -1]
        tokens.append(int((unwanted + cfg_scale * (wanted - unwanted)).argmax()))
    return tokens


@pytest.mark.parametrize("cfg_scale", [1, 2])
def test_a_penalty_beside_a_request_without_one_crashes(cfg_scale):
    params = [greedy(cfg_scale=cfg_scale, repetition_penalty=penalty) for penalty in (1.3, 1)]
    stock, patched = unpatched_and_patched(
        "nanovllm.inference-tensor",
        lambda: generate([PROMPT] * 2, params, unconditional_prompts=[OTHER] * 2),
    )
    assert "Inplace update to inference tensor" in stock
    assert patched == [by_transformers(1.3, cfg_scale), by_transformers(1.0, cfg_scale)]
    assert patched[0] != patched[1]


@pytest.mark.parametrize("cfg_scale", [1, 2])
def test_a_lone_penalty_is_ignored(cfg_scale):
    params = greedy(cfg_scale=cfg_scale, repetition_penalty=1.3)
    stock, patched = unpatched_and_patched(
        "nanovllm.ignored-settings",
        lambda: generate([PROMPT], params, unconditional_prompts=[OTHER]),
    )
    assert stock == [by_transformers(1.0, cfg_scale)]
    assert patched == [by_transformers(1.3, cfg_scale)]


def sampled(*params):
    torch.manual_seed(0)
    return generate([PROMPT] * len(params), list(params))


def test_a_lone_top_p_is_ignored():
    stock, patched = unpatched_and_patched(
        "nanovllm.ignored-settings", lambda: sampled(SamplingParams(top_p=0.01, max_tokens=LENGTH))
    )
    assert stock == sampled(SamplingParams(max_tokens=LENGTH))
    assert patched == [by_transformers(1.0)]


def test_top_k_makes_a_neighbour_greedy():
    # The stock engine takes the top-p path only if some request has top_p=1.
    free = SamplingParams(top_p=1.0, max_tokens=LENGTH)
    stock, patched = unpatched_and_patched(
        "nanovllm.greedy-neighbours",
        lambda: sampled(free, SamplingParams(top_k=1, max_tokens=LENGTH)),
    )
    assert stock == [by_transformers(1.0)] * 2
    assert patched == [sampled(free, free)[0], by_transformers(1.0)]


@pytest.mark.parametrize("cfg_scale", [1, 2])
def test_only_the_first_processor_hears_its_tokens(cfg_scale):
    def observe():
        heard = [[], []]
        params = [
            greedy(cfg_scale=cfg_scale, logits_processor_update_state=h.append) for h in heard
        ]
        return heard, generate([PROMPT, OTHER], params)

    (stock, tokens), (patched, _) = unpatched_and_patched("nanovllm.state-updates", observe)
    assert stock == [tokens[0], []]
    assert patched == tokens


def test_a_processor_shared_by_the_batch_still_hears_each_step_once():
    samplerkit_patches.apply("nanovllm.state-updates")
    heard = []
    tokens = generate([PROMPT, OTHER], greedy(logits_processor_update_state=heard.append))
    assert heard == tokens[0]


def test_all_patches_together_in_a_mixed_batch():
    samplerkit_patches.apply("nanovllm")
    params = [
        greedy(repetition_penalty=1.3),
        SamplingParams(top_p=0.01, max_tokens=LENGTH),
        SamplingParams(top_k=1, max_tokens=LENGTH),
        SamplingParams(max_tokens=LENGTH),
    ]
    best = reference.greedy(load_model(), PROMPT, {}, LENGTH)
    *narrow, free = sampled(*params)
    assert narrow == [by_transformers(1.3), best, best]
    assert free == sampled(*[params[-1]] * 4)[-1] != best
