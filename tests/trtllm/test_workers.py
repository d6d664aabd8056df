"""The patches in workers that the real mpi4py and Open MPI start."""

import json

import pytest

from tests.trtllm import mpi
from tests.trtllm.toys import echo, expected

CALLS, CONTEXT, WORKERS = "trtllm.processor-calls", "trtllm.context-logits", "trtllm.workers"
LAGGING, RIGHT = [11, 11, 12, 12], [11, 12, 13, 14]
NO_REPEATS = expected([10], {"no_repeat_ngram_size": 1}, 4, echo)


@pytest.fixture(scope="module")
def run():
    done = mpi.python(mpi.ROOT / "tests/trtllm/pool_scenes.py")
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def seen(run):
    return json.loads(run.stdout)


def test_without_the_patch_a_worker_is_unpatched(seen):
    assert seen["without the patch"] == [{"tokens": LAGGING, CALLS: "off", CONTEXT: "off"}]


def test_a_programs_patches_reach_its_workers(seen):
    assert seen["with the patch"] == [{"tokens": RIGHT, CALLS: "applied", CONTEXT: "applied"}] * 2


def test_our_processor_brings_the_patches_to_a_running_worker(seen):
    assert [worker["tokens"] for worker in seen["with our processor"]] == [NO_REPEATS]


def test_a_reverted_patch_is_not_passed_on_and_no_env_is_needed(seen):
    (worker,) = seen["reverted, and no env"]
    assert worker == {"tokens": NO_REPEATS, CALLS: "applied", CONTEXT: "off"}


def test_status_claims_nothing_for_workers_that_have_not_reported(seen):
    status = seen["status with an older pool"]
    assert status[WORKERS]["state"] == "waiting"
    assert status[CALLS]["workers"] == []


def test_status_gives_what_each_worker_reported(seen):
    status = seen["status"]
    assert status[CALLS]["workers"] == ["applied", "applied"]
    assert status[WORKERS]["state"] == "applied"
    assert status[WORKERS]["reason"] == "2 of 2 workers have reported"


def test_a_patch_that_does_not_fit_in_a_worker_is_reported_in_the_program(seen, run):
    """The misfit is made by the pool's own initializer, which therefore still runs."""
    status = seen["status with a misfit"]
    assert status[CALLS]["workers"] == ["unrecognised"]
    assert status[WORKERS]["state"] == "unrecognised"
    assert "takes (self, outputs)" in status[WORKERS]["reason"]
    assert "workers may be unpatched: trtllm." in run.stderr
