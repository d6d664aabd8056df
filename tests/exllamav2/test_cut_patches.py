"""The faults of the C++ half, seen through the probabilities that `sample` reports."""

import faulthandler
import math
import multiprocessing

import pytest
import torch
from exllamav2.generator import ExLlamaV2Sampler
from hypothesis import given, settings
from hypothesis import strategies as st

import samplerkit_patches
from tests.support import definitions
from tests.support.exllamav2 import Allow, EngineSettings, load_tokenizer
from tests.support.patching import unpatched_and_patched

WIDTH, FIRST = 96, 40
NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 0, "token_repetition_penalty": 1}
XTC = {"xtc_probability": 1, "xtc_ignore_tokens": frozenset()}


def logits_of(probabilities, rows=1, width=WIDTH):
    logits = torch.full((rows, 1, width), -math.inf)
    logits[..., FIRST : FIRST + len(probabilities)] = torch.tensor(probabilities).log()
    return logits


def sample(logits, fields, random=0.5, **options):
    if isinstance(fields, dict):
        fields = EngineSettings(**NEUTRAL | fields)
    history = torch.zeros((len(logits), 1), dtype=torch.long)
    return ExLlamaV2Sampler.sample(logits, fields, history, random, load_tokenizer(), **options)


def distributions(probabilities, fields, rows=1, **options):
    """For each row, the final probability of each of the tokens that had `probabilities`."""
    logits = logits_of(probabilities, rows)
    _, tokens, shares, _, _ = sample(logits, fields, return_top_tokens=16, **options)
    # The engine fills the list up with made-up ids of no probability.
    found = torch.zeros(rows, 2 * WIDTH).scatter_add(1, tokens[:, 0], shares[:, 0])
    return found[:, FIRST : FIRST + len(probabilities)].tolist()


def kept(probabilities, fields, **options):
    (row,) = distributions(probabilities, fields, **options)
    return [before for before, after in zip(probabilities, row, strict=True) if after > 1e-20]


CASES = {
    "top-p": ("top-p", [0.5, 0.3, 0.15, 0.05], {"top_p": 0.6}, [0.5, 0.05], [0.5, 0.3]),
    "min-p": ("min-p", [0.5, 0.3, 0.2], {"top_k": 2, "min_p": 0.1}, [0.5, 0.3, 0.2], [0.5, 0.3]),
    "top-a": ("min-p", [0.5, 0.3, 0.2], {"top_k": 2, "top_a": 0.1}, [0.5, 0.3, 0.2], [0.5, 0.3]),
    "typical": ("typical", [0.4, 0.3, 0.2, 0.1], {"typical": 0.8}, [0.3, 0.2], [0.4, 0.3, 0.2]),
}


@pytest.mark.parametrize(("patch", "before", "fields", "wrong", "right"), CASES.values(), ids=CASES)
def test_cuts(patch, before, fields, wrong, right):
    def observe():
        # The stock min-p reads the place after the survivors, so a likely token has to lie there.
        logits = logits_of(before).roll(-FIRST, -1)
        _, tokens, shares, _, _ = sample(logits, fields, return_top_tokens=8)
        return [before[token] for token in sorted(tokens[shares > 1e-20].tolist())]

    assert unpatched_and_patched(f"exllamav2.{patch}", observe) == (wrong, right)


def test_xtc_leaves_the_top_token_of_unsorted_candidates():
    before = [0.3, 0.05, 0.15, 0.5]
    stock, patched = unpatched_and_patched("exllamav2.xtc", lambda: kept(before, XTC))
    assert 0.5 in stock
    assert patched == [0.05, 0.15]


def test_xtc_follows_its_probability_and_spares_ignored_tokens():
    samplerkit_patches.apply("exllamav2.xtc")
    before, sometimes = [0.5, 0.3, 0.15, 0.05], XTC | {"xtc_probability": 0.4}
    drawn = [int(sample(logits_of(before), sometimes, n / 1000)[0]) for n in range(1, 1000)]
    shares = [drawn.count(FIRST + token) / len(drawn) for token in range(4)]
    assert shares == pytest.approx([0.3, 0.18, 0.39, 0.13], abs=0.04)
    assert kept(before, XTC | {"xtc_ignore_tokens": frozenset([FIRST])}) == before


def test_mirostat_cuts_what_xtc_leaves():
    samplerkit_patches.apply("exllamav2.xtc")
    # After XTC the shares are 0.75, 0.2 and 0.05, and mirostat keeps those from 1/8 up.
    fields = XTC | {"mirostat": True, "mirostat_tau": 1.5}
    assert kept([0.5, 0.3, 0.15, 0.04, 0.01], fields) == [0.15, 0.04]


def test_smoothing_compounds_over_rows():
    before, fields = [0.5, 0.3, 0.2], {"smoothing_factor": 3}
    stock, patched = unpatched_and_patched(
        "exllamav2.batch-smoothing", lambda: distributions(before, fields, rows=2)
    )
    right = definitions.softmax(definitions.Request(fields)([*map(math.log, before)], []))
    assert stock[0] == pytest.approx(right, abs=1e-5) != stock[1]
    assert patched == [pytest.approx(right, abs=1e-5)] * 2


def test_rows_of_a_batch_draw_apart_and_keep_their_own_mirostat_state():
    samplerkit_patches.apply("exllamav2")
    fields = EngineSettings(**NEUTRAL | {"top_p": 0.99, "mirostat": True, "mirostat_tau": 5})
    tokens, _, _, shares, _ = sample(logits_of([0.4, 0.3, 0.2, 0.1], rows=12), fields)
    assert len(tokens.unique()) > 2
    expected = [10 + 0.1 * (5 + math.log2(share)) for share in shares[:, 0].tolist()]
    assert fields.mirostat_mu == pytest.approx(expected)


@pytest.mark.parametrize("as_mask", [False, True])
def test_cuts_come_after_a_filter(as_mask):
    samplerkit_patches.apply("exllamav2")
    unlikely = Allow([FIRST + 1, FIRST + 2, FIRST + 3], as_mask)
    assert kept([0.9, 0.05, 0.03, 0.02], {"top_p": 0.7}, filters=[unlikely]) == [0.05, 0.03]


def test_a_seed_gives_the_stock_token_where_the_stock_cut_is_right():
    def observe():
        logits, fields = logits_of([0.1, 0.5, 0.39, 0.01]), {"top_k": 4, "min_p": 0.1}
        return [int(sample(logits.clone(), fields, n / 20)[0]) for n in range(1, 20)]

    stock = observe()
    samplerkit_patches.apply("exllamav2")
    assert observe() == stock
    assert len(set(stock)) == 3


@settings(max_examples=200)
@given(
    seed=st.integers(0, 999),
    fields=st.fixed_dictionaries(
        {},
        optional={
            "temperature": st.sampled_from([0.7, 1.5]),
            "smoothing_factor": st.just(0.3),
            "top_k": st.integers(2, 9),
            "top_p": st.sampled_from([0.6, 0.95]),
            "top_a": st.just(0.3),
            "min_p": st.just(0.1),
            "tfs": st.just(0.9),
            "typical": st.just(0.8),
            "xtc_probability": st.just(1),
        },
    ),
    late=st.sampled_from(["", "temperature_last", "dynamic"]),
)
def test_all_patches_together_give_the_definitions_in_the_engines_order(seed, fields, late):
    samplerkit_patches.apply("exllamav2")
    before = torch.randn(12, generator=torch.Generator().manual_seed(seed)).softmax(0).tolist()
    early = {**fields, "typical_p": fields.get("typical", 1), "xtc_probability": 0}
    early["order"] = ["smoothing", "temperature", "top_k", "top_p", "top_a", "min_p", "tfs"]
    last = {"xtc_probability": fields.get("xtc_probability", 0)}
    if late == "temperature_last":
        fields = fields | {"temperature_last": True}
        last["temperature"] = early.pop("temperature", 1)
    elif late == "dynamic":
        # Uncut, the engine's own entropy would count the masked tokens too.
        fields = {"top_k": 12} | fields | {"min_temp": 0.5, "max_temp": 2}
        last |= {"dynatemp_low": 0.5, "dynatemp_high": 2}
    logits = definitions.Request(last)(definitions.Request(early)([*map(math.log, before)], []), [])
    (found,) = distributions(before, fields | {"xtc_ignore_tokens": frozenset()})
    assert found == pytest.approx(definitions.softmax(logits), abs=1e-4)


def survives_odd_widths():
    """In a child process, since the heap is at stake. The stock fault needs a CPU with AVX2."""

    def draw():
        faulthandler.disable()  # The crash is expected, and pytest would print its stack.
        for width in (40001, *range(65, 2000, 32)):
            logits = logits_of([0.1, 0.9], width=width)
            assert int(sample(logits, XTC | {"xtc_threshold": 0.5}, 0.99)[0]) >= FIRST
            assert int(sample(logits, {"top_k": 1})[0]) == FIRST + 1

    load_tokenizer()
    child = multiprocessing.get_context("fork").Process(target=draw)
    child.start()
    child.join(60)
    child.kill()
    child.join()
    return "killed by a signal" if child.exitcode < 0 else child.exitcode


@pytest.mark.parametrize("value", [10**10, math.inf, math.nan])
def test_no_number_that_the_engine_takes_raises_in_a_patched_step(value):
    samplerkit_patches.apply("exllamav2")
    on = XTC | {"dry_multiplier": 1, "min_p": 0.1, "max_temp": 2}
    names = """dry_multiplier dry_base dry_allowed_length dry_range temperature smoothing_factor
        min_temp max_temp temp_exponent top_a xtc_threshold"""
    for name in names.split():
        token = sample(logits_of([0.5, 0.3, 0.2]), on | {name: value})[0]
        assert int(token) - FIRST in range(3), name


def test_a_width_that_is_no_multiple_of_32_corrupts_the_heap():
    found = unpatched_and_patched("exllamav2.logits-width", survives_odd_widths)
    assert found == ("killed by a signal", 0)
