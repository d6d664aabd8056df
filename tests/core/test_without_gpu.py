"""What can be shown of the GPU path without a GPU. Its results are checked in the interpreter."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest
import torch

from samplerkit import Chain
from samplerkit.engine import Vocabulary
from tests.core.fake_cuda import VOCAB, Recorder, fake_cuda, record_apply, record_slots
from tests.core.strategies import STATEFUL, STATELESS, choose
from tests.support.definitions import DEFAULT_ORDER
from tests.support.environment import OLDER_TRITON, ROOT

pytestmark = pytest.mark.triton

POPULAR = {
    "dry_multiplier": 0.8,
    "min_p": 0.05,
    "xtc_probability": 0.5,
    "temperature": 1.2,
    "temperature_last": True,
}


DRY_PASSES, FUSED_PASSES = ["save_logits", "lower_logits"], ["scan", "solve", "mask"]
MARKING, MERGING = ["mark", "solve"], ["sort", "merge", "solve"]


def every_step(rows):
    rng, everything = random.Random(0), {}
    for choices in STATELESS:
        everything |= choose(rng, choices)
    return [Chain(everything | choose(rng, STATEFUL[row % 2])) for row in range(rows)]


def test_fake_tensors_catch_what_they_should():
    with fake_cuda() as device:
        tensor = torch.zeros(3, device=device)
        for fault in (lambda: tensor.sum().item(), tensor.nonzero, lambda: tensor + torch.ones(3)):
            with pytest.raises(RuntimeError):
                fault()
        with Recorder() as recorder:
            tensor.cpu()
    assert recorder.copies_to_host == 1


@pytest.mark.parametrize("history", ["table", "rows", "host", "mixed"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_step_waits_for_the_gpu_or_launches_per_row(history, dtype):
    def second_step(rows):
        chains = every_step(rows)
        record_apply(chains, 99, history, dtype)
        return record_apply(chains, 100, history, dtype).launches

    # Each history that is on the host among others on the device is sent by itself.
    few, many = second_step(4), second_step(24)
    assert few == many or (history == "mixed" and len(many) - len(few) == 20)


def test_nor_does_one_in_the_slot_table():
    assert record_slots(every_step(4)).launches == record_slots(every_step(24)).launches


def test_different_orders_share_their_launches():
    rng = random.Random(0)
    settings = POPULAR | {"top_k": 9, "top_p": 0.9, "temperature_last": False}
    chains = [Chain(settings | {"order": rng.sample(DEFAULT_ORDER, 15)}) for _ in range(100)]
    # At most a stage for each of the five steps that are fused, and DRY between any two.
    launched = record_slots(chains).launches
    assert set(launched) == {*DRY_PASSES, *FUSED_PASSES, *MARKING}
    assert len(launched) <= 5 * len(FUSED_PASSES + MARKING + DRY_PASSES)


@pytest.mark.parametrize("rows", [2, 300])
def test_the_popular_chain_takes_few_launches_and_no_memory_for_its_history(rows):
    chains = [Chain(POPULAR) for _ in range(rows)]
    assert record_slots(chains).launches == DRY_PASSES + FUSED_PASSES
    for history in ("table", "rows", "host"):
        assert 2 <= len(record_apply(chains, history=history).launches) <= 8
    for record in (record_slots, record_apply, partial(record_apply, history="rows")):
        record(chains, VOCAB)
        assert record(chains, VOCAB).allocated == record(chains, 100_000).allocated


def test_a_small_batch_that_stays_as_it_is_allocates_nothing():
    assert record_slots([Chain(POPULAR) for _ in range(8)]).allocated == 0


def test_apply_sends_its_table_only_once():
    chains = [Chain(POPULAR) for _ in range(3)]
    first, second = (record_apply(chains).launches for _ in range(2))
    assert (first.count("copy_"), second) == (2, ["copy_", *DRY_PASSES, *FUSED_PASSES])


def test_requests_that_come_one_by_one_do_not_each_keep_a_large_table():
    chains = [Chain({"dry_multiplier": 1, "dry_breaker_ids": [2_000_000]}) for _ in range(3)]
    for chain in chains:
        record_apply([chain])
    assert [chain.last_table is not None for chain in chains] == [False, False, True]


@pytest.mark.parametrize("rows", [1, 300])
def test_the_parts_of_a_reply_take_one_launch_for_the_batch(rows):
    def launched(settings):
        marked = Vocabulary(["<eos>", "<think>", "</think>"], [0], lambda _: [])
        return record_slots([Chain(settings, marked, end_ids=[0]) for _ in range(rows)]).launches

    assert launched({"ensure_answer": True}) == ["prepare"]
    by_part = POPULAR | {"in_thought": {"temperature": 2, "dry_multiplier": 0}}
    assert launched(by_part) == ["prepare", *DRY_PASSES, *FUSED_PASSES]


@pytest.mark.parametrize(
    ("settings", "between", "last"),
    [
        ({"temperature": 0.7, "min_p": 0.05, "xtc_probability": 0.5}, [], "mask"),
        ({"top_k": 40, "top_p": 0.9, "tfs": 0.9, "mirostat_mode": 2}, [], "reshape"),
        ({"adaptive_target": 0.3}, [], "reshape"),
        ({"min_p": 0.05, "order": ["min_p"], "tfs": 0.9}, [], "mask"),
        ({"top_p": 0.95}, MARKING, "mask"),
        ({"top_n_sigma": 3, "typical_p": 0.9, "min_p": 0.05}, MARKING, "mask"),
        ({"top_k": 1000}, MARKING, "mask"),
        ({"min_p": 0.05, "min_keep": 1000}, MARKING, "mask"),
        ({"tfs": 0.9}, MERGING, "mask"),
        ({"min_p": 1e-9, "order": ["min_p"], "tfs": 0.9}, MERGING, "mask"),
        ({"top_p": 0.9, "tfs": 0.9}, MARKING + MERGING, "mask"),
        ({"top_k": 40, "min_keep": 100_000, "tfs": 0.9}, MARKING + MERGING, "mask"),
    ],
)
def test_the_settings_alone_say_which_passes_a_cut_and_all_after_it_take(settings, between, last):
    launched = record_slots([Chain(settings) for _ in range(3)]).launches
    first = ["prepare"] if last == "reshape" else []
    assert launched == [*first, "scan", "solve", *between, last]


def test_a_table_that_only_the_host_reads_is_not_sent():
    def allocated(ids, history):
        chain = Chain({"dry_multiplier": 1, "dry_breaker_ids": ids, "min_p": 0.1})
        return record_apply([chain], history=history).allocated

    assert allocated([800_000], "host") == allocated([], "host")
    assert allocated([800_000], "table") >= allocated([], "table") + 100_000


def test_no_float_is_summed_by_a_scan_whose_order_varies_on_a_gpu(monkeypatch):
    monkeypatch.setattr("samplerkit.runtime.batched.launches.has_triton", lambda _: False)
    summed = set()

    class ScanWatcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ == "cumsum":
                summed.add(args[0].is_floating_point())
            return function(*args, **kwargs or {})

    with ScanWatcher():
        record_apply([Chain({"top_p": 0.9, "typical_p": 0.9, "tfs": 0.9})], history="host")
    assert summed == {False}


def test_a_plain_threshold_sorts_nothing_even_without_triton(monkeypatch):
    monkeypatch.setattr("samplerkit.runtime.batched.launches.has_triton", lambda _: False)
    cuts = {"top_n_sigma": 1, "epsilon_cutoff": 1, "eta_cutoff": 1, "top_a": 0.1, "min_keep": 2}
    sorted_sizes = []

    class SortWatcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if "sort" in function.__name__:
                sorted_sizes.append(args[0].shape[-1])
            return function(*args, **kwargs or {})

    with SortWatcher():
        record_apply([Chain(POPULAR | cuts)], history="host")
        assert VOCAB not in sorted_sizes
        record_apply([Chain({"top_p": 0.9})], history="host")
        assert VOCAB in sorted_sizes


@pytest.mark.slow
def test_bytes_and_programs_for_a_row_of_128k():
    from benchmarks import gpu_counts, gpu_steps

    works = {work.label: work for work in gpu_steps.usual_works()}
    assert 0 < gpu_counts.bytes_by_program(works["DRY"]).total() <= 135_000
    for label, most in [
        ("DRY, min-p, XTC, temperature last", 1_239_000),
        ("top-p 0.95", 1_196_000),
    ]:
        moved = gpu_counts.bytes_by_program(works[label])
        assert 2 * 4 * 128_256 < moved.total() <= most
        assert sum(size >= 32_768 for size in moved.values()) >= 31


@pytest.mark.slow
@pytest.mark.parametrize(
    ("vocab_size", "kept"), [(32_000, 6000), (128_256, 12_000), (151_936, 60_000)]
)
def test_no_deep_cut_is_searched_on_the_row_itself(vocab_size, kept):
    from benchmarks import gpu_counts, gpu_steps

    work = gpu_steps.Work("", {"top_k": kept}, gpu_steps.loop(2))
    # On the row itself, the search alone would read it more than ten times.
    assert gpu_counts.bytes_by_program(work, vocab_size).total() < 10 * 4 * vocab_size


@pytest.mark.slow
def test_the_gpu_benchmark_runs_in_rehearsal():
    command = [sys.executable, "-m", "benchmarks", "--device=rehearsal", "--only=DRY, min-p"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    (row,) = (line for line in lines if line.startswith("| DRY"))
    assert row.endswith("| equal |")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "older"), [("cuda 80 32", False), ("cuda 90 32", True), ("hip gfx942 64", False)]
)
def test_the_kernels_compile_at_start_and_never_again(target, older):
    command = [sys.executable, "-m", "tests.core.compile_for_gpu", *target.split()]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    if older:
        environment["PYTHONPATH"] = os.pathsep.join([str(OLDER_TRITON), *sys.path])
    binaries = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    assert (binaries["triton"] == "3.6.0") == older
    # A pass that reads histories is there for both of their types.
    names = Counter(it["name"] for it in binaries["at start"] if it["size"] > 1000)
    assert {names[name] for name in DRY_PASSES} == {2}
    assert {names[name] for name in [*FUSED_PASSES, *MARKING, *MERGING, "reshape"]} == {1}
    if target.startswith("cuda"):
        # These have one program for a row, and all others have many.
        crowded = {it["name"] for it in binaries["at start"] if it["resident"] < 0.5}
        assert crowded <= {"solve", "prepare"}
    assert binaries["later"] == binaries["at start"]
