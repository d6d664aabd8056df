"""On the CPU kernels: logits that are not live, and ids that are no tokens."""

import math
import random

import numpy as np
import pytest
import torch

from samplerkit import Chain, apply
from tests.core.paths import assert_same, define, host_history, run_row
from tests.core.strategies import STATEFUL, STATELESS, choose

NOT_LIVE = [math.nan, -1e9, -1.5e9, torch.finfo(torch.float32).min, -math.inf]


def assert_stays_masked(result, given):
    assert ((result == -math.inf) | result.isclose(given, 0, 0, equal_nan=True)).all()


# The larger size has enough columns for a cut to leave the row whole.
@pytest.mark.parametrize("size", [12, 700])
@pytest.mark.parametrize("family", STATELESS[:-3] + STATEFUL, ids=min)
def test_a_token_that_is_not_live_counts_for_nothing_and_stays_masked(family, size):
    rng = random.Random(size)
    for _ in range(12):
        settings = choose(rng, family) | {"min_keep": rng.choice([1, 1, 3, size])}
        given = torch.tensor([rng.gauss(0, 2) for _ in range(size)])
        gone = torch.tensor(rng.sample(range(size), rng.choice([3, size // 2, size - 2])))
        given[gone] = torch.tensor(rng.choices(NOT_LIVE, k=len(gone)))
        live = given > -1e9
        # The ban of every live token is another rule's business.
        history = rng.choices([*gone[:3].tolist(), int(live.nonzero()[0])], k=40)

        result = run_row(apply, settings, given, history)
        expected = define(settings, given.where(live, -math.inf).tolist(), history)
        assert_same(result.where(live, -math.inf), expected)
        assert_stays_masked(result[gone], given[gone])


@pytest.mark.parametrize("family", STATELESS[3:-3] + STATEFUL, ids=min)
@pytest.mark.parametrize("row", [NOT_LIVE, [-1e9, -2e9, -3e9], [0, math.inf, 1, -1e9]])
def test_a_row_without_a_distribution_is_left_alone(family, row):
    result = run_row(apply, choose(random.Random(0), family), row)
    assert_same(result, row, rtol=0, atol=0, equal_nan=True)


def test_a_token_that_one_step_sends_below_the_limit_is_masked_for_the_next():
    settings = {"temperature": 0.01, "adaptive_target": 0.3}
    assert (run_row(apply, settings, [0, -1e6, -1e8]) > -1e9).tolist() == [True, True, False]


@pytest.mark.parametrize("request_", STATEFUL, ids=["adaptive_p", "mirostat"])
def test_a_forced_token_that_was_not_live_leaves_the_state_as_it_was(request_):
    settings, logits = choose(random.Random(0), request_), torch.tensor([[0, -1, -2, -4, -1e9]])
    chain = Chain(settings)
    first = apply(logits, [[]], [chain])
    assert torch.equal(apply(logits, [[4]], [chain]), first)


@pytest.mark.parametrize("path", [apply, host_history])
@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
@pytest.mark.parametrize(
    ("history", "size", "banned"),
    [
        ([2**32, 1, -1], 2, []),
        ([-1, 1, -1], 2, []),
        ([4, 1, 4], 2, []),
        ([9, 2, 1, 9, 2], 3, []),
        ([9, 2, 1, 9, 2], 2, [1]),
        ([2**32 + 2, 1, 2], 2, []),
    ],
)
def test_an_id_outside_the_vocabulary_equals_no_other(path, form, history, size, banned):
    result = path(torch.zeros(1, 4), [form(history)], [Chain({"no_repeat_ngram_size": size})])
    assert result[0].isinf().nonzero().flatten().tolist() == banned
