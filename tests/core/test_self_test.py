"""The kernels' test at an engine's start, here on whichever device runs Triton."""

import json
import logging
import sys
from unittest.mock import patch

import pytest
import torch
from typer.testing import CliRunner

from samplerkit import apply
from samplerkit.cli import make_app
from samplerkit.engine.worker import warm_up
from samplerkit.runtime import self_test
from samplerkit.runtime.batched import launches
from samplerkit.steps.registry import registry
from tests.core.paths import KERNEL_DEVICE, assert_same, on_kernels

pytestmark = pytest.mark.triton

VOCAB = 200
KERNELS_WORK = self_test.kernels_work


@pytest.fixture
def device():
    KERNELS_WORK.cache_clear()
    with (
        on_kernels(has_triton=lambda _: True),
        patch.object(self_test, "kernels_work", KERNELS_WORK),
    ):
        yield torch.empty(0, device=KERNEL_DEVICE).device
    KERNELS_WORK.cache_clear()


def test_sound_kernels_pass_once_for_all_callers(device, caplog):
    with patch.object(self_test, "find_fault", wraps=self_test.find_fault) as find_fault:
        warm_up(VOCAB, KERNEL_DEVICE)
        assert self_test.kernels_work(device, VOCAB)
    assert find_fault.call_count == 1
    assert not caplog.records


def test_each_step_changes_its_row_and_so_would_be_missed(device):
    """Otherwise a kernel that does nothing would pass."""
    requests = self_test.examples()
    assert len(requests) == sum(step.is_builtin for step in registry().steps)
    given = torch.from_numpy(self_test._logits(VOCAB)).repeat(len(requests), 1)
    changed = torch.zeros(len(requests), dtype=torch.bool)
    for length in (-1, None):
        logits, histories = given.clone(), [self_test._HISTORY[:length]] * len(requests)
        self_test.make_batch(
            logits, histories, [*map(self_test.chain_of, requests)], False
        ).run_plain()
        changed |= ~logits.isclose(given, rtol=1e-2, atol=1e-2).all(1)
    assert [request for request, acts in zip(requests, changed, strict=True) if not acts] == []


@pytest.mark.slow
def test_it_takes_every_path_of_the_fused_kernels_and_none_has_a_race():
    from tests.core.interpreter_watch import paths_taken, races

    requests, given = self_test._batch(2000)
    fused = [row for row, it in enumerate(requests) if not self_test.chain_of(it).reads_history]
    fused += [row for row, it in enumerate(requests) if "adaptive_target" in it]
    chains = [self_test.chain_of(requests[row]) for row in fused]
    actual, expected = (torch.from_numpy(given[fused]) for _ in range(2))
    histories = [self_test._HISTORY] * len(fused)
    with on_kernels(real_sizes=True), paths_taken() as paths, races() as found:
        self_test.run_batch(actual, histories, chains, fuse=True)
    self_test.make_batch(expected, histories, [it.fork() for it in chains], False).run_plain()
    assert_same(actual, expected)
    assert not found
    assert paths >= {
        *("gather", "expected_band", "mark_tile", "list_marked", "merge_run", "keep_scores_from"),
        *("crossing of a list", "crossing of a row", "measure of a list", "measure of a row"),
        *("sort_line of a list", "sort_line of a row", "smoothed", "remember_log_p"),
    }


@pytest.mark.slow
def test_a_missing_barrier_would_be_noticed():
    from tests.core.interpreter_watch import InterpreterBuilder, races

    logits = torch.from_numpy(self_test._logits(VOCAB))[None]
    with on_kernels(), races() as found, patch.object(InterpreterBuilder, "create_barrier"):
        self_test.run_batch(logits, [[]], [self_test.chain_of({"top_p": 0.9})], fuse=True)
    assert "a word is used after a store, with no barrier" in found


@pytest.mark.parametrize("vocab_size", [32_000, 49_152, 50_257, 128_256, 151_936, 201_088, 262_208])
def test_rounding_cannot_fail_it_on_a_common_vocabulary(vocab_size):
    """A limit that is off by far more than rounding keeps the same tokens."""
    requests, given = self_test._batch(vocab_size)
    for request, row in zip(requests, torch.from_numpy(given), strict=True):
        for name in request.keys() & {"top_p", "typical_p", "tfs"}:
            nudged = [request | {name: request[name] + by} for by in (-2e-5, 2e-5)]
            low, high = apply(row.repeat(2, 1), [[0]] * 2, [*map(self_test.chain_of, nudged)])
            assert torch.equal(low.isinf(), high.isinf()), request


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["_ban", "_give_to", "follow"])
def test_it_would_miss_no_part_of_the_pass_before_the_steps(device, broken):
    from samplerkit.runtime.batched import before_steps_kernels

    assert self_test._fault_in_slots(device, VOCAB) is None
    with patch.object(before_steps_kernels, broken, lambda *_: None):
        assert "disagree" in self_test._fault_in_slots(device, VOCAB)


def does_not_compile(*_):
    raise RuntimeError("in a kernel") from ValueError("out of resources")


@pytest.mark.parametrize(
    ("launch", "cause"),
    [(does_not_compile, "ValueError: out of resources"), (lambda *_: None, "disagree")],
)
def test_a_fault_is_logged_with_its_cause_and_device(device, caplog, launch, cause):
    with patch.object(launches.Kernel, "start", launch):
        assert not self_test.kernels_work(device, VOCAB)
    (record,) = caplog.records
    assert record.levelno == logging.ERROR
    assert cause in record.message
    assert f"plain torch on {device}" in record.message


def test_doctor_runs_it(device):
    with (
        patch.multiple(self_test, current_gpu=lambda: device, COMMON_VOCAB_SIZE=VOCAB),
        patch.object(sys.modules["samplerkit.cli.doctor"], "version", lambda _: "1"),
        patch.object(launches.Kernel, "start", does_not_compile),
    ):
        shown = CliRunner().invoke(make_app(), ["doctor"]).output
        report = json.loads(CliRunner().invoke(make_app(), ["doctor", "--json"]).output)
    assert "out of resources" in " ".join(shown.split())
    assert report["kernels"]["fault"] == "failed with ValueError: out of resources"
    assert report["kernels"]["device"].startswith(str(device))
