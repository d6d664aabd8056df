"""Every path against the plain definitions, on random mixed batches."""

import random

import pytest
import torch
from hypothesis import given, settings

from samplerkit import Chain, apply
from tests.core.paths import assert_same, define, run_row
from tests.core.strategies import (
    DRY,
    STATELESS,
    VOCAB,
    choose,
    generators,
    random_case,
    random_history,
    random_settings,
)


def check_batch(run, cases):
    logits = torch.tensor([case.logits for case in cases])
    chains = [Chain(case.settings, prompt_length=case.prompt_length) for case in cases]
    result = run(logits, [case.history for case in cases], chains)
    for row, case in enumerate(cases):
        given = logits[row].tolist()
        expected = define(case.settings, given, case.history, prompt_length=case.prompt_length)
        assert_same(result[row], expected)


@settings(max_examples=25)
@given(generators)
def test_dry_in_mixed_batches(run, rng):
    extras = [{"ignore_prompt": rng.random() < 0.3} for _ in range(4)]
    cases = [random_case(rng, choose(rng, DRY) | extra) for extra in extras]
    check_batch(run, [*cases, random_case(rng, {})])


@pytest.mark.parametrize("choices", STATELESS[1:-3], ids=lambda choices: next(iter(choices)))
def test_each_step_alone(run, choices):
    rng = random.Random(0)
    keeps = [{"min_keep": rng.choice([1, 1, 3])} for _ in range(12)]
    check_batch(run, [random_case(rng, choose(rng, choices) | keep) for keep in keeps])


@settings(max_examples=30)
@given(generators)
def test_random_chains_in_mixed_batches(run, rng):
    check_batch(run, [random_case(rng) for _ in range(4)])


@settings(max_examples=12)
@given(generators)
def test_a_history_that_grows_rewinds_and_is_edited(run, rng):
    request, history = choose(rng, DRY), random_history(rng, 40)
    chain = Chain(request)
    for _ in range(6):
        del history[len(history) - rng.choice([0, 0, 1, 7]) :]
        history += random_history(rng, 4)
        if history and rng.random() < 0.3:
            history[rng.randrange(len(history))] = 0
        result = run(torch.zeros(1, VOCAB), [history], [chain])
        assert_same(result[0], define(request, [0] * VOCAB, history))


@pytest.mark.parametrize(("base", "penalty"), [(1.01, 0.8 * 1.01**256), (1.75, 10_000), (1, 0.8)])
def test_the_caps_on_a_long_loop(run, base, penalty):
    result = run_row(run, {"dry_multiplier": 0.8, "dry_base": base}, [0] * 4, [0, 1, 2] * 100)
    assert_same(result, [-penalty, 0, 0, 0])


@settings(max_examples=15)
@given(generators)
def test_dry_across_the_host_kernels_blocks(rng):
    request = choose(rng, DRY) | {"dry_range": 0}
    history = [rng.randrange(3) for _ in range(rng.choice([700, 770, 771, 1500]))]
    start = rng.choice([0, len(history) - 266, len(history) - 524])
    history[-12:] = history[max(start, 0) :][:12]
    assert_same(run_row(apply, request, [0] * 5, history), define(request, [0] * 5, history))


@settings(max_examples=60)
@given(generators)
def test_the_host_shortcuts_for_long_rows(rng):
    """A long row is cut by columns and by bisection, which the small rows above never reach."""
    size, request = rng.choice([2017, 4032, 6500]), random_settings(rng)
    generator = torch.Generator().manual_seed(rng.randrange(99))
    logits = -rng.choice([1.07, 2.03]) * (torch.randperm(size, generator=generator) + 1.0).log()
    logits = logits.bfloat16().float() if rng.random() < 0.3 else logits
    logits[torch.rand(size, generator=generator) < rng.choice([0, 0.5, 0.99])] = -torch.inf
    history = random_history(rng)
    assert_same(run_row(apply, request, logits, history), define(request, logits.tolist(), history))


@pytest.mark.parametrize(
    ("request_", "kept"),
    [
        ({"top_p": 0.7}, [0, 0, 1, 1]),
        ({"top_p": 0.4}, [0, 0, 0, 1]),
        ({"min_p": 0.5}, [0, 1, 1, 1]),
        ({"epsilon_cutoff": 3000}, [0, 0, 1, 1]),
        ({"xtc_probability": 1, "xtc_threshold": 0.2}, [1, 1, 0, 0]),
        ({"xtc_probability": 1, "xtc_threshold": 0}, [1, 0, 0, 0]),
        ({"xtc_probability": 1, "xtc_threshold": 0.2, "min_keep": 3}, [1, 1, 1, 1]),
    ],
)
def test_a_token_exactly_at_a_limit_is_within_it(run, request_, kept):
    result = run_row(run, request_, torch.tensor([0.1, 0.2, 0.3, 0.4]).log())
    assert result.isfinite().int().tolist() == kept
