"""The Triton kernels on rows that many programs share. On a GPU, the batches are a server's."""

import math
import random

import numpy as np
import pytest
import torch

from samplerkit import Chain, apply
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.chains import run_batch
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.slots import StepRows
from samplerkit.text.vocabulary import Vocabulary
from tests.core.paths import KERNEL_DEVICE, assert_same, define, on_kernels, run_row, triton
from tests.support.environment import USE_GPU
from tests.support.mapped_memory import MappedMemory

pytestmark = pytest.mark.triton

WIDE = 4100
RANKS = torch.arange(1.0, WIDE + 1)
SHUFFLED = torch.randperm(WIDE, generator=torch.Generator().manual_seed(0))
ROWS = {
    "steep": -3.1 * RANKS.log()[SHUFFLED],
    "broad": -1.53 * RANKS.log()[SHUFFLED],
    # As in a real vocabulary, where the common tokens are neighbours.
    "clustered": -1.53 * RANKS.log(),
    "flat": -RANKS[SHUFFLED].div(7).floor() / 1000,
    "few live": RANKS.log().where(SHUFFLED % 401 == 0, -math.inf),
}
CHAINS = [
    {"top_p": 0.9, "temperature": 1.1},
    {"typical_p": 0.8, "xtc_probability": 1, "xtc_threshold": 0.03},
    {"top_n_sigma": 2.6, "min_keep": 70},
    {"top_k": 50, "tfs": 0.93, "adaptive_target": 0.3},
    {"xtc_probability": 1, "xtc_threshold": 0.0003, "mirostat_mode": 2},
    {"dynatemp_high": 1.5, "eta_cutoff": 9},
]


@pytest.mark.parametrize("vocab_size", [512, 32_000, 49_152, 128_256, 151_936, 262_208])
def test_at_least_16_programs_share_a_row(vocab_size):
    assert math.ceil(vocab_size / launches.tile_size(vocab_size)) >= 16


@pytest.mark.parametrize("shape", ROWS)
def test_few_many_and_nearly_all_survivors(shape):
    logits = ROWS[shape].repeat(len(CHAINS), 1).to(KERNEL_DEVICE)
    with on_kernels(FEWEST_TILES=4):
        run_batch(logits, [[]] * len(CHAINS), [*map(Chain, CHAINS)], fuse=True)
    for settings, row in zip(CHAINS, logits.cpu(), strict=True):
        assert_same(row, define(settings, ROWS[shape].tolist()))


def test_tfs_on_a_flat_row_with_more_survivors_than_are_gathered(run):
    logits = 15 - 0.01 * RANKS.log()[SHUFFLED[SHUFFLED < 1200]]
    settings = {"top_k": 1190, "tfs": 0.95}
    assert_same(run_row(run, settings, logits), define(settings, logits.tolist()))


@pytest.mark.parametrize("flaw", [None, 100, 158])
def test_many_long_breakers_that_differ_only_in_the_middle(flaw):
    letters = "abcdefgh"
    vocabulary = Vocabulary(letters, (), lambda text: [*map(letters.index, text)])
    breakers = ["a" * 70 + one + other + "a" * 70 for one in letters[1:] for other in letters[1:]]
    history = [0] * 170
    if flaw:
        history[flaw - 12 : flaw - 10] = [2, 5]
    settings = {"dry_multiplier": 1, "dry_base": 1.01}
    sequences = [[*map(letters.index, breaker)] for breaker in breakers]
    expected = define(settings, [0] * 8, history, sequences=sequences)
    asked = settings | {"dry_sequence_breakers": breakers}
    assert_same(run_row(triton, asked, [0] * 8, history, tokenizer=vocabulary), expected)


def test_a_busy_server_gets_the_hosts_results_and_the_same_bits_in_any_batch():
    """Races need many rows and programs, so on a GPU this is large and repeated."""
    slots, vocab_size, length, repeats = (256, 128_256, 9000, 20) if USE_GPU else (4, 300, 150, 1)
    generator, rng = torch.Generator().manual_seed(0), random.Random(0)
    ranks = torch.rand(slots, vocab_size, generator=generator).argsort(1) + 1
    # Every other row has a long tail, and so deep cuts.
    given = -torch.tensor([[2.03], [1.07]]).repeat(slots // 2, 1) * ranks.log()
    tokens = torch.randint(6, (slots, length), generator=generator)
    tokens = ranks.argsort(1).gather(1, tokens).int()
    history = {"dry_multiplier": 0.3, "dry_base": 1.1, "repetition_penalty": 1.2}
    history |= {"no_repeat_ngram_size": 8}
    requests = [history | rng.choice(CHAINS[:4]) | {"seed": row} for row in range(slots)]

    host_memory = MappedMemory(KERNEL_DEVICE)

    def step(present):
        on_device = tokens.to(KERNEL_DEVICE)
        lengths = torch.full_like(on_device[:, 0], length)
        table = DeviceSlots(on_device, lengths, vocab_size, 0, host_memory)
        for slot in present:
            table.assign(slot, Chain(requests[slot]))
        numbers, logits = torch.tensor(present, device=KERNEL_DEVICE), given[present]
        rows = (numbers, 0 * numbers + length - 1, on_device[numbers, -1], 0 * numbers)
        table.apply(logits := logits.to(KERNEL_DEVICE), StepRows(np.array(present), *rows))
        return logits.cpu()

    with on_kernels():
        first = step([*range(slots)])
        for _ in range(repeats):
            present = rng.sample(range(slots), rng.randint(1, slots - 1))
            assert torch.equal(step(present), first[present])
    expected = apply(given, tokens, [*map(Chain, requests)])
    # Among thousands of survivors, rounding can move one across a limit.
    assert ((first.isinf() != expected.isinf()).sum(1) <= expected.isfinite().sum(1) // 100).all()
    both = first.isfinite() & expected.isfinite()
    assert_same(first[both], expected[both])
