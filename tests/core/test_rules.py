"""The rules that hold for any chain, on any tensor."""

import math
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from samplerkit import Chain, apply
from samplerkit.backends.plain.draw import draw
from tests.core import paths
from tests.core.paths import assert_same, define, run_row
from tests.core.strategies import (
    STATEFUL,
    STATELESS,
    VOCAB,
    choose,
    generators,
    random_case,
    random_settings,
)

CHAIN = {"dry_multiplier": 2, "min_p": 0.05, "temperature": 0.5}
HISTORY = [1, 2, 3, 1, 2]
EXTREMES = [
    {"temperature": [1e-300, 1e-6, 1e300]},
    {"dynatemp_high": [1e-300, 1e300], "dynatemp_exponent": [0, 1e300]},
    {
        "repetition_penalty": [1e-300, 1e300],
        "frequency_penalty": [-1e300, 1e300],
        "presence_penalty": [-1e300, 0, 1e300],
    },
    {"dry_multiplier": [1e-300, 1e300], "dry_base": [1, 1e300], "dry_allowed_length": [1, 256]},
    {"smoothing_factor": [1e-300, 1e300], "smoothing_curve": [1, 3]},
    {"top_n_sigma": [1e-300, 1e300]},
    {"top_a": [1e-300, 1e300], "epsilon_cutoff": [0.01, 1e4], "eta_cutoff": [0.01, 1e4]},
    {"top_p": [0, 1e-300, 1 - 1e-12], "typical_p": [0, 1 - 1e-12], "tfs": [0, 1 - 1e-12]},
    {"top_k": [2**31 - 1], "min_keep": [1, 2**31 - 1], "no_repeat_ngram_size": [1, 512]},
    {"xtc_probability": [1], "xtc_threshold": [0, 1]},
]


def random_request(rng, families=STATELESS):
    request = random_settings(rng, families) | {"seed": rng.randrange(9)}
    if "xtc_probability" in request:
        request["xtc_probability"] = rng.choice([0.5, 1])
    return request | (choose(rng, rng.choice(STATEFUL)) if rng.random() < 0.3 else {})


@settings(max_examples=25)
@given(generators)
def test_no_nan_no_unmasking_and_a_live_token_whatever_the_values(run, rng):
    dtype = rng.choice([torch.float32, torch.float16, torch.bfloat16])
    cases = [random_case(rng, random_request(rng, STATELESS + EXTREMES * 2)) for _ in range(3)]
    logits = torch.tensor([case.logits for case in cases]) * rng.choice([1, 1, 5000])
    # Some processors mask with the least finite number.
    logits[:, 5] = rng.choice([0, torch.finfo(dtype).min])
    logits = logits.to(dtype)
    result = run(logits, [case.history for case in cases], [Chain(c.settings) for c in cases])
    assert result.dtype == dtype
    assert (result < math.inf).all()
    assert (result[logits == -math.inf] == -math.inf).all()
    assert result.isfinite().any(1).all()


@settings(max_examples=12)
@given(generators)
def test_a_row_gets_the_same_result_alone_and_among_any_neighbours(run, rng):
    cases = [random_case(rng, random_request(rng)) for _ in range(4)]
    logits = torch.tensor([case.logits for case in cases])
    logits[0, 3] = rng.choice([math.nan, math.inf, 0])
    logits[1] = rng.choice([-math.inf, 0])

    def result(rows):
        chains = [Chain(cases[row].settings) for row in rows]
        return run(logits[rows], [cases[row].history for row in rows], chains)

    assert torch.equal(result([0, 1, 2, 3])[2:], torch.cat([result([2]), result([3])]))


@settings(max_examples=10)
@given(generators)
def test_half_precision_gives_the_float32_result_rounded(run, rng):
    case, dtype = random_case(rng), rng.choice([torch.float16, torch.bfloat16])
    logits = torch.tensor([case.logits]).to(dtype)
    half, full = (run(x, [case.history], [Chain(case.settings)]) for x in (logits, logits.float()))
    assert torch.equal(half.isfinite(), full.isfinite())
    assert torch.equal(half[full.abs() < 6e4], full.to(dtype)[full.abs() < 6e4])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_rows_that_ask_for_nothing_keep_every_bit(run, dtype):
    logits = torch.randn(4, VOCAB, dtype=dtype, generator=torch.Generator().manual_seed(0))
    chains = [None, Chain({"top_k": 0, "dry_base": 3}), Chain(CHAIN), Chain(CHAIN)]
    result = run(logits, [HISTORY, HISTORY, None, HISTORY], chains)
    assert torch.equal(result[:3], logits[:3])
    assert not torch.equal(result[3], logits[3])


def test_the_coin_is_fair_and_falls_alike_on_every_path(run):
    def tosses(path, seed, count):
        chain = Chain({"xtc_probability": 0.3, "seed": seed})
        logits = torch.tensor([[1.0, 0.0]]).repeat(count, 1)
        return path(logits, [[0] * n for n in range(count)], [chain] * count)[:, 0].isinf()

    assert torch.equal(tosses(run, 7, 24), tosses(apply, 7, 24))
    many, other = tosses(apply, 7, 2000), tosses(apply, 8, 2000)
    assert many.float().mean() == pytest.approx(0.3, abs=0.035)
    assert (many & other).float().mean() == pytest.approx(0.09, abs=0.025)
    assert (many[1:] & many[:-1]).float().mean() == pytest.approx(0.09, abs=0.025)


def test_a_seeded_draw_follows_the_softmax():
    logits = torch.tensor([[0.6, 0.3, 0, 0.1]]).log()
    drawn = torch.cat([draw(logits, 7, position) for position in range(2000)]).flatten()
    assert (drawn.bincount() / 2000).tolist() == pytest.approx([0.6, 0.3, 0, 0.1], abs=0.03)
    assert draw(logits, 7, 1999).item() == drawn[-1]


def test_an_unseeded_chain_has_a_private_key_that_its_copies_share():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    chain = Chain({"xtc_probability": 0.5})
    copies = [chain.fork(), pickle.loads(pickle.dumps(chain)), Chain.restore(chain.export())]
    assert {each.key for each in copies} == {chain.key} != {Chain(chain.settings).key}
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])


def test_a_copied_chain_runs(run):
    chain, logits = Chain(CHAIN | {"mirostat_mode": 2}), torch.tensor([[0.5, 1, -6, 2]])
    copied = pickle.loads(pickle.dumps(chain))
    assert torch.equal(run(logits, [HISTORY], [copied]), run(logits, [HISTORY], [chain]))


@pytest.mark.triton
def test_the_kernels_take_a_narrow_type_of_history():
    narrow = torch.tensor([[1, 2]], dtype=torch.uint8)
    result = paths.triton(torch.zeros(1, 300), narrow, [Chain({"presence_penalty": 1})])
    assert result[0].nonzero().flatten().tolist() == [1, 2]


def inference_tensor(logits):
    with torch.inference_mode():
        return logits.clone()


VIEWS = {
    "plain": lambda logits: logits.clone(),
    "inference tensor": inference_tensor,
    "requires grad": lambda logits: logits.clone().requires_grad_(),
    "transposed": lambda logits: logits.T.contiguous().T,
    "every other column": lambda logits: logits.repeat_interleave(2, 1)[:, ::2],
    "padded vocabulary": lambda logits: torch.cat([logits, logits], 1)[:, : logits.shape[1]],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("inference_mode", [False, True])
def test_any_tensor_is_accepted(view, dtype, inference_mode):
    original = torch.tensor([[0.5, 1, -6, 2], [1, 0, 0, 3]], dtype=dtype)
    request = CHAIN | {"mirostat_mode": 2}
    expected = [define(request, row, HISTORY) for row in original.tolist()]
    logits = VIEWS[view](original)
    with torch.inference_mode(inference_mode):
        copied = apply(logits, [HISTORY] * 2, [Chain(request), Chain(request)])
        assert torch.equal(logits, original)
        same = apply(logits, [HISTORY] * 2, [Chain(request), Chain(request)], inplace=True)
    assert same is logits
    assert_same(logits.detach(), expected)
    # Only an ordinary tensor can be written to here.
    assert_same(copied.add_(0), expected)


@pytest.mark.parametrize(
    "histories",
    [
        [tuple(HISTORY)],
        [np.array(HISTORY, np.uint16)],
        [np.repeat(HISTORY, 2)[::2]],
        np.array([HISTORY], np.int32),
        [torch.tensor(HISTORY, dtype=torch.int32)],
        torch.tensor([[9, *HISTORY, 9]])[:, 1:-1],
        [[2**32 + 3, *HISTORY]],
    ],
)
def test_any_form_of_history(histories):
    assert_same(
        apply(torch.zeros(1, 4), histories, [Chain(CHAIN)])[0], define(CHAIN, [0] * 4, HISTORY)
    )


@pytest.mark.triton
def test_the_kernels_read_a_slice_of_a_wider_table():
    table = torch.tensor([[9, *HISTORY, 9], [9, 3, 1, 0, 3, 1, 9]])[:, 1:-1]
    result = paths.triton(torch.zeros(2, 4), table, [Chain(CHAIN)] * 2)
    assert_same(result, [define(CHAIN, [0] * 4, history) for history in table.tolist()])


def test_an_id_that_is_no_token_is_not_cut_out(run):
    assert_same(run_row(run, {"dry_multiplier": 1}, [0] * 4, [1, 2, 3, 1, 10**9, 2]), [0] * 4)


@pytest.mark.parametrize(
    ("logits", "histories", "message"),
    [
        (torch.zeros(4), [[1]], r"\[rows, vocab\]"),
        (torch.zeros(1, 4, dtype=torch.int64), [[1]], "floats"),
        (torch.zeros(2, 4), [[1]], "2 rows, histories 1"),
        (torch.zeros(1, 4), [[0.5]], "integer ids"),
        (torch.zeros(1, 4), [torch.zeros(1, 3).long()], "one-dimensional"),
    ],
)
def test_misuse_gets_a_message(logits, histories, message):
    with pytest.raises(ValueError, match=message):
        apply(logits, histories, [Chain(CHAIN)])


@pytest.mark.parametrize("form", [list, np.array])
def test_a_chain_holds_at_most_16_bytes_a_token(form):
    history, logits, chain = form([1, 2, 3] * 50_000), torch.zeros(1, 4), Chain(CHAIN)
    apply(logits, [HISTORY], [Chain(CHAIN)])
    tracemalloc.start()
    for length in (len(history) - 1, len(history)):
        apply(logits, [history[:length]], [chain])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held <= 16 * len(history)


def test_importing_and_parsing_load_no_heavy_library():
    code = (
        "import sys, samplerkit, samplerkit_vllm, samplerkit.cli; samplerkit.cli.make_app();"
        "samplerkit.Chain({'dry_multiplier': 1});"
        "print(sorted({'torch', 'numba', 'triton', 'transformers'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
