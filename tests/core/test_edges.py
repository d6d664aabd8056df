"""Masks that are finite or NaN, and ids that are no tokens: every path treats them alike."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from samplerkit import Chain
from tests.core.paths import assert_same, define
from tests.core.strategies import STATEFUL, VOCAB, choose, generators, random_case

MASKED = -math.inf
WIDE_IDS = [2**32, 2**32 + 1, 2**31, -(2**32) + 1, -1, -2, VOCAB]


def as_masks(logits):
    """Any kind of mask as -inf."""
    is_live = (logits.float() > -9.9e8) & (logits > torch.finfo(logits.dtype).min)
    return logits.float().where(is_live, MASKED)


@settings(max_examples=20)
@given(generators)
def test_any_mask_and_any_foreign_id_in_any_chain(run, rng):
    cases = [random_case(rng) for _ in range(3)]
    cases[0].settings |= choose(rng, rng.choice([*STATEFUL, {}]))
    masks = [-1e9, -1e30, torch.finfo(torch.float32).min, math.nan]
    for case in cases:
        best = case.logits.index(max(case.logits))
        # The histories' tokens are the first few.
        for token in {*rng.sample(range(VOCAB), 9), rng.randrange(3)} - {best}:
            case.logits[token] = rng.choice(masks)
        for _ in range(3 if case.history else 0):
            case.history[-rng.randint(1, min(len(case.history), 8))] = rng.choice(WIDE_IDS)
    logits, form = torch.tensor([case.logits for case in cases]), rng.choice([list, np.int64])
    chains = [Chain(case.settings, prompt_length=case.prompt_length) for case in cases]
    result = run(logits, [form(case.history) for case in cases], chains)
    for case, before, after in zip(cases, as_masks(logits).tolist(), result, strict=True):
        expected = define(case.settings, before, case.history, prompt_length=case.prompt_length)
        assert_same(as_masks(after), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_types_lowest_value_is_no_live_token(run, dtype):
    logits = torch.tensor([[20, 19, 18, 17, torch.finfo(dtype).min]], dtype=dtype)
    result = run(logits, [[]], [Chain({"top_n_sigma": 1})])
    assert as_masks(result)[0].tolist() == [20, 19, MASKED, MASKED, MASKED]


@pytest.mark.parametrize(
    "request_",
    [{"temperature": 100}, {"repetition_penalty": 0.01}, {"adaptive_target": 0.3}, {"top_k": 1}],
    ids=lambda request: next(iter(request)),
)
def test_no_step_revives_a_finite_mask_or_changes_a_row_of_them(run, request_):
    logits = torch.tensor([[0, -1e9], [-1e9, -2e9]])
    result = run(logits, [[1], [1]], [Chain(request_), Chain(request_)])
    assert as_masks(result)[0].isfinite().tolist() == [True, False]
    assert torch.equal(result[1], logits[1])


def test_an_extreme_penalty_leaves_a_live_token_above_the_masks(run):
    result = run(torch.tensor([[0, -1e9]]), [[0]], [Chain({"presence_penalty": 1e20})])
    assert as_masks(result)[0].isfinite().tolist() == [True, False]


def test_nan_is_not_the_live_token_that_lets_the_last_one_be_banned(run):
    result = run(torch.tensor([[math.nan, 1]]), [[1]], [Chain({"no_repeat_ngram_size": 1})])
    assert as_masks(result)[0].tolist() == [MASKED, 1]


@pytest.mark.parametrize("form", [list, np.int64])
@pytest.mark.parametrize("history", [[2**32, 1, -1], [-1, 1, -1]])
def test_ids_that_are_no_tokens_match_nothing(run, form, history):
    result = run(torch.zeros(1, 3), [form(history)], [Chain({"no_repeat_ngram_size": 2})])
    assert result[0].tolist() == [0, 0, 0]
