"""The loop detector against its definition."""

import gzip
import json
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samplerkit import find_loop
from samplerkit.reply.loops import LOOK_EVERY, LoopDetector, warm_up
from tests.support import loop_definition
from tests.support.environment import ROOT
from tests.support.manual import blocks

ODD_IDS = [0, 1, -1, -2, 256, 2**32, 2**32 + 1, 2**61 - 1, 2**63 - 1, -(2**63), 2**63, 2**64, 3**50]


def fresh(length, start=0):
    return list(range(start, start + length))


@st.composite
def histories(draw):
    """A reply and a prompt made of the same few phrases, so that they repeat and overlap."""
    rng = random.Random(draw(st.integers(0, 2**32)))
    ids = draw(st.sampled_from([[0, 1], ODD_IDS, range(50_000)]))
    phrases = [rng.choices(ids, k=rng.choice([1, 2, 7, 8, 9, 20, 45])) for _ in range(3)]

    def text(runs):
        return [t for _ in range(runs) for t in rng.choice(phrases) * rng.choice([1, 1, 2, 5, 30])]

    reply = text(rng.randint(1, 25))[:700]
    prompt = text(rng.randint(0, 3))
    for _ in range(rng.randint(0, 3)):
        prompt += reply[rng.choice([0, rng.randrange(len(reply))]) :][: rng.randint(0, 700)]
    return reply, prompt, draw(st.sampled_from([1, 24, 64, 100, 384]))


@settings(max_examples=250)
@given(histories())
def test_find_loop_follows_the_definition(history):
    assert find_loop(*history) == loop_definition.find_loop(*history)


@given(histories(), st.sampled_from([1, 5, 100]), st.integers(0, 99))
def test_the_verdict_does_not_depend_on_how_the_tokens_arrive(history, most, seed):
    reply, prompt, loop_tokens = history
    expected = loop_definition.find_loop(*history)
    detector, rng, length = LoopDetector(prompt, loop_tokens), random.Random(seed), 0
    while length < len(reply):
        length = min(length + rng.randint(0, most), len(reply))
        reached = expected is not None and length >= expected
        assert detector.update(reply[:length]) is reached
        assert detector.found == (expected if reached else None)


@pytest.mark.parametrize("period", [1, 7, 128, 129, 500, 3001, 20_000])
def test_an_exact_loop_is_caught_three_periods_or_384_tokens_after_its_first_round(period):
    reply = fresh(100, start=-100) + fresh(period) * (5 + 500 // period)
    earliest = 100 + period + 7 + max(384, 3 * period)
    assert find_loop(reply) == earliest + -earliest % LOOK_EVERY


def test_both_thresholds_are_inclusive():
    assert find_loop([5] * 64, loop_tokens=56) == 64
    assert find_loop([5] * 64, loop_tokens=57) is None
    assert find_loop(fresh(1, -1) + fresh(14) * 5, loop_tokens=1) == 64
    assert find_loop(fresh(2, -2) + fresh(14) * 5, loop_tokens=1) is None


def test_the_verdict_stays_when_the_reply_recovers():
    detector = LoopDetector([])
    assert detector.update([5] * 416 + fresh(1000))
    assert detector.found == 416


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.array,
        torch.tensor,
        lambda ids: np.array(ids, np.int32),
        lambda ids: np.array(ids, np.uint64),
        lambda ids: np.repeat(ids, 2)[::2],
        lambda ids: list(np.array(ids)),
    ],
)
def test_ids_may_come_in_any_form(form):
    reply, prompt = fresh(10) * 100, fresh(10) * 60
    assert find_loop(form(reply), prompt) == find_loop(reply, form(prompt)) == 640


@pytest.mark.parametrize("bad", ["words " * 20, [0.5] * 64, np.zeros(64), np.zeros((64, 2), int)])
def test_what_is_not_ids_is_refused(bad):
    with pytest.raises(ValueError, match="flat sequence of integer ids"):
        find_loop(bad)


def test_loop_tokens_must_be_positive():
    with pytest.raises(ValueError, match="loop_tokens"):
        find_loop([], loop_tokens=0)


class Counted(list):
    read = 0

    def __getitem__(self, part):
        ids = super().__getitem__(part)
        self.read += len(ids)
        return ids


def follow(reply, prompt):
    detector, so_far = LoopDetector(prompt), Counted()
    for token in reply:
        so_far.append(token)
        detector.update(so_far)
    return detector.found, so_far.read


def test_an_ordinary_reply_is_read_about_once_and_its_prompt_never():
    prompt = Counted(fresh(1000))
    found, read = follow(fresh(5000), prompt)
    assert (found, prompt.read) == (None, 0)
    assert read < 1.25 * 5000


def test_a_long_copy_costs_one_search_of_the_prompt():
    runs = [token for run in range(10) for token in fresh(10, -10 * run - 10) * 100]
    prompt = Counted(fresh(100_000) + runs)
    found, read = follow(runs, prompt)
    assert found is None
    assert prompt.read < 1.5 * len(prompt)
    assert read < 2.5 * len(runs)


def test_a_copy_may_come_from_anywhere_in_the_prompt():
    first, second = [-1, -2] * 400, [-3] * 800
    prompt = fresh(1700) + first + fresh(3000) + second[:500] + fresh(3000) + second
    assert find_loop(second + first, prompt) is None
    assert find_loop(second + first * 2, prompt) == 1632


def test_a_loop_that_stands_in_the_prompt_is_caught_only_once_it_outgrows_it():
    assert find_loop(fresh(10) * 500, prompt=fresh(10) * 400) == 4032


def test_a_reply_takes_at_most_32_bytes_a_token():
    warm_up()
    reply, detector = np.arange(40_000), LoopDetector(fresh(100_000))
    tracemalloc.start()
    try:
        for length in range(512, len(reply), LOOK_EVERY):
            detector.update(reply[:length])
            assert tracemalloc.get_traced_memory()[1] <= 32 * length
    finally:
        tracemalloc.stop()


def test_numba_is_loaded_only_when_needed_and_torch_never():
    code = """if True:
        import sys, samplerkit.reply.loops
        assert not samplerkit.reply.loops.LoopDetector([1]).update([2])
        assert "numba" not in sys.modules
        samplerkit.reply.loops.warm_up()
        assert "numba" in sys.modules and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manuals_example_holds():
    (example,) = blocks("docs/loop-guard-accuracy.md", "python")
    assert "assert" in example
    exec(example, {})


def test_most_recorded_runaways_are_caught():
    with gzip.open(ROOT / "benchmarks/loop_guard/smollm2_replies.jsonl.gz") as file:
        runaways = [reply["ids"] for reply in map(json.loads, file) if reply["ran_away"]]
    # The figure in the manual.
    assert (sum(find_loop(ids) is not None for ids in runaways), len(runaways)) == (58, 69)
