"""The CPU kernels skip most of a long row and of a long list of breakers, and stay exact."""

import pickle
import random

import numpy as np
import pytest
import torch

from samplerkit import Chain, apply
from tests.core.paths import assert_same, define, run_row
from tests.support.definitions import Request, softmax, tokenizer_facts

VOCAB = 6000
STATEFUL = {
    "mirostat, few survivors": {"mirostat_mode": 2, "mirostat_tau": 2, "mirostat_eta": 0.5},
    "mirostat, many": {"mirostat_mode": 2, "mirostat_tau": 8, "mirostat_eta": 0.5},
    "adaptive_p after a cut": {"adaptive_target": 0.2, "adaptive_decay": 0.5, "min_p": 0.01},
    "adaptive_p alone": {"adaptive_target": 0.2, "adaptive_decay": 0.5},
}


def zipf(rng, exponent):
    return (-exponent * np.log(rng.permutation(VOCAB) + 1)).astype(np.float32)


SHAPES = {
    "steep": lambda rng: zipf(rng, 1.5),
    "shallow": lambda rng: zipf(rng, 0.3),
    "normal": lambda rng: rng.normal(0, 2, VOCAB),
    "ties": lambda rng: rng.normal(0, 2, VOCAB).round(),
    "flat": lambda rng: np.zeros(VOCAB),
    # Nearly all of the curve's bend lies below the tokens that are ranked first.
    "a late cliff": lambda rng: rng.normal(0, 0.001, VOCAB) - 9 * (rng.permutation(VOCAB) > 2500),
    "a peak and a cliff": lambda rng: np.maximum(
        zipf(rng, 1), -1.5 - 9 * (rng.random(VOCAB) > 0.1)
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("settings", [{}, {"top_k": 100}, {"min_keep": 300}], ids=str)
def test_tfs_cuts_where_the_whole_sorted_row_says(shape, settings):
    logits = SHAPES[shape](np.random.default_rng(0)).astype(np.float32)
    for tfs in (0, 0.4, 0.9, 0.99, 0.9999):
        request = settings | {"tfs": tfs}
        assert_same(run_row(apply, request, logits), define(request, logits.tolist()))


@pytest.mark.parametrize("name", STATEFUL)
def test_state_follows_the_draws_on_a_long_row_through_a_pickle(name):
    rng, draws = np.random.default_rng(0), random.Random(0)
    chain, plain, history = Chain(STATEFUL[name], prompt_length=1), Request(STATEFUL[name]), [0]
    # An engine writes every step's logits into the same buffer.
    logits = torch.empty(1, VOCAB)
    for step in range(8):
        logits.numpy()[0] = given = zipf(rng, 1.2)
        expected = plain(given.tolist(), history)
        assert_same(apply(logits, [history], [chain], inplace=True)[0], expected)
        history += draws.choices(range(VOCAB), softmax(expected))
        if step == 4:
            chain = pickle.loads(pickle.dumps(chain))


def test_the_survivors_are_all_that_a_chain_keeps_of_a_cut_row():
    chain = Chain(STATEFUL["adaptive_p after a cut"])
    apply(torch.from_numpy(zipf(np.random.default_rng(0), 1.5))[None], [[0]], [chain])
    assert len(pickle.dumps(chain.state)) < VOCAB


def test_the_latest_of_many_breakers_that_nearly_match_ends_the_match(tokenizer):
    breakers = [f"{' a' * n} b{' a' * (12 - n)}" for n in range(1, 12, 2)]
    request = {"dry_multiplier": 1, "dry_base": 1.1, "dry_sequence_breakers": breakers}
    facts, zeros = tokenizer_facts(tokenizer, breakers), [0] * len(tokenizer)
    chain, plain, penalties = Chain(request, tokenizer), Request(request, **facts), set()
    for before, after in [(0, 30), (1, 10), (1, 11), (1, 20), (4, 9), (4, 20), (20, 3), (20, 30)]:
        text = f" c{' a' * before} b{' a' * after}"
        history = tokenizer.encode(f"{text} d{text}", add_special_tokens=False)
        result = apply(torch.zeros(1, len(zeros)), [history], [chain])[0]
        assert_same(result, plain.dry(zeros, history))
        penalties.add(float(result.min()))
    assert len(penalties) > 4
