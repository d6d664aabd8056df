"""mirostat and adaptive_p, whose state follows the tokens that were drawn."""

import random

import pytest
import torch

from samplerkit import Chain, apply
from tests.core.paths import assert_same, plain_torch
from tests.core.strategies import VOCAB
from tests.support.definitions import Request, softmax

PROMPT = [1, 2, 3, 4, 5]
REQUESTS = [
    {"mirostat_mode": 2, "mirostat_tau": 1.5, "mirostat_eta": 0.8},
    {"adaptive_target": 0.3, "adaptive_decay": 0.4, "min_p": 0.01},
]
each_request = pytest.mark.parametrize("request_", REQUESTS, ids=["mirostat", "adaptive_p"])


def model(history):
    rng = random.Random(str(history))
    return [rng.gauss(0, 2) for _ in range(VOCAB)]


def uninterrupted(request, history):
    plain = Request(request)
    for length in range(len(PROMPT), len(history) + 1):
        logits = plain(model(history[:length]), history[:length])
    return logits


class Generation:
    def __init__(self, run, request):
        self.run, self.request, self.rng = run, request, random.Random(0)
        self.chain, self.history = Chain(request, prompt_length=len(PROMPT)), list(PROMPT)

    def call(self, history):
        return self.run(torch.tensor([model(history)]), [history], [self.chain])[0]

    def generate(self, count):
        for _ in range(count):
            logits = self.call(self.history)
            assert_same(logits, uninterrupted(self.request, self.history))
            self.history += self.rng.choices(range(VOCAB), softmax(logits.tolist()))


@each_request
def test_repeated_calls_and_rewinds(run, request_):
    generation = Generation(run, request_)
    generation.generate(4)
    generation.call(generation.history)
    generation.generate(3)
    for rewind in (1, 4, 5):
        del generation.history[-rewind:]
        generation.generate(2)


@each_request
def test_chunked_prefill_before_the_start_and_after_preemption(run, request_):
    generation = Generation(run, request_)
    for length in (2, 4):
        generation.call(PROMPT[:length])
    generation.generate(5)
    for length in (3, 6, 8):
        generation.call(generation.history[:length])
    generation.generate(2)


def test_rows_keep_their_state_as_they_move_and_leave(run):
    rng = random.Random(1)
    rows = [Generation(run, request) for request in [*REQUESTS, *REQUESTS, {"tfs": 0.9}]]
    for _ in range(6):
        batch = rng.sample(rows, rng.choice([3, 5]))
        logits = torch.tensor([model(row.history) for row in batch])
        result = run(logits, [row.history for row in batch], [row.chain for row in batch])
        for row, processed in zip(batch, result, strict=True):
            assert_same(processed, uninterrupted(row.request, row.history))
            row.history += rng.choices(range(VOCAB), softmax(processed.tolist()))


@each_request
@pytest.mark.parametrize("forced", [[-1], [10**9], [7, 8]])
def test_tokens_that_were_not_drawn_leave_the_state_as_it_was(run, request_, forced):
    generation = Generation(run, request_)
    generation.generate(1)
    history = PROMPT + forced
    assert_same(generation.call(history), Request(request_)(model(history), history))


@each_request
@pytest.mark.parametrize("path", [apply, plain_torch])
def test_an_abandoned_branch_leaves_no_state(path, request_):
    rewound, direct = Generation(path, request_), Generation(path, request_)
    rewound.generate(8)
    direct.generate(2)
    direct.call(direct.history)
    history = [*direct.history, -1, -1, -1]
    assert torch.equal(rewound.call(history), direct.call(history))
