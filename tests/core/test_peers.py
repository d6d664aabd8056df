"""Against llama.cpp's library and transformers' warpers, at Llama 3's vocabulary size."""

import random

import pytest
import torch
import transformers

from samplerkit import Chain
from tests.core.paths import assert_same, define, run_row
from tests.support.llama_cpp import LlamaChain

VOCAB = 128_256
XTC = {"xtc_probability": 1, "xtc_threshold": 0.02}
PENALTIES = {"repetition_penalty": 1.2, "frequency_penalty": 0.01, "presence_penalty": 0.3}
DRY = {"dry_multiplier": 0.8, "dry_breaker_ids": [3], "dry_range": 200}


@pytest.fixture(scope="module")
def logits():
    ranks = torch.randperm(VOCAB, generator=torch.Generator().manual_seed(0))
    return 12 - 1.6 * (ranks + 1.0).log()


@pytest.fixture(scope="module")
def history(logits):
    return random.Random(0).choices([3, *logits.topk(5).indices.tolist()], k=300) * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"top_k": 40, "order": ["top_k"]},
        {"top_k": 5000, "order": ["top_k"]},
        # Deeper into the tail, llama.cpp's float32 running sum is a token off.
        {"top_p": 0.9, "order": ["top_p"]},
        {"min_p": 0.5, "min_keep": 7, "order": ["min_p"]},
        {"typical_p": 0.9, "order": ["typical"]},
        {"top_n_sigma": 4, "order": ["top_n_sigma"]},
        {"temperature": 1, "dynatemp_range": 0.5, "dynatemp_exponent": 2, "order": ["temperature"]},
        PENALTIES | {"penalty_range": 64, "order": ["penalties"]},
        DRY | {"order": ["dry"]},
        DRY
        | XTC
        | {"min_p": 0.01, "temperature": 1.4, "top_p": 0.9}
        | {"order": ["dry", "top_p", "min_p", "xtc", "temperature"]},
    ],
    ids=lambda settings: "-".join(settings["order"]),
)
def test_llama_cpp(run, settings, logits, history):
    peer = LlamaChain(settings)
    peer.accept(history)
    peer.load(logits.numpy())
    peer.apply()
    result = run(logits[None], [history], [Chain(settings)])[0]
    assert not torch.equal(result, logits)
    assert_same(result, peer.logits(), rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("settings", [{"top_p": 0.95}, {"top_p": 0.99}, {"typical_p": 0.97}])
def test_deep_cuts_against_the_definition_in_float64(run, settings, logits):
    assert_same(run_row(run, settings, logits), define(settings, logits.tolist()))


@pytest.mark.parametrize(
    ("settings", "processor", "argument"),
    [
        ({"temperature": 0.7}, "TemperatureLogitsWarper", 0.7),
        ({"top_k": 50}, "TopKLogitsWarper", 50),
        ({"top_p": 0.9}, "TopPLogitsWarper", 0.9),
        ({"min_p": 0.001}, "MinPLogitsWarper", 0.001),
        ({"typical_p": 0.6}, "TypicalLogitsWarper", 0.6),
        ({"epsilon_cutoff": 3}, "EpsilonLogitsWarper", 3e-4),
        ({"eta_cutoff": 900}, "EtaLogitsWarper", 0.09),
        ({"repetition_penalty": 1.3}, "RepetitionPenaltyLogitsProcessor", 1.3),
        ({"no_repeat_ngram_size": 4}, "NoRepeatNGramLogitsProcessor", 4),
    ],
)
def test_transformers(run, settings, processor, argument, logits, history):
    expected = getattr(transformers, processor)(argument)(torch.tensor([history]), logits[None])
    assert not torch.equal(expected[0], logits)
    assert_same(run(logits[None], [history], [Chain(settings)]), expected)
