"""The patches in a fresh process that inherits only the engine's own variables."""

import os

import samplerkit_patches
from samplerkit_trtllm import LogitsProcessor
from tests.trtllm import in_worker
from tests.trtllm.toys import echo, expected

LAGGING, RIGHT = [11, 11, 12, 12], [11, 12, 13, 14]


def start_pool(trtllm):
    return trtllm.llmapi.mpi_session.MpiPoolSession()


def test_without_the_variable_a_worker_is_unpatched(trtllm):
    samplerkit_patches.apply("trtllm", "-trtllm.workers")
    assert start_pool(trtllm).submit_sync(in_worker.count) == [(LAGGING, [])]


def test_a_programs_patches_reach_its_workers(trtllm, patched):
    variables = ["TLLM_SAMPLERKIT_PATCHES"]
    assert start_pool(trtllm).submit_sync(in_worker.count) == [(RIGHT, variables)]


def test_our_processor_brings_the_patches_to_a_running_worker(trtllm):
    pool, settings = start_pool(trtllm), {"no_repeat_ngram_size": 1}
    done = pool.submit_sync(in_worker.count, LogitsProcessor(settings))
    assert done == [(expected([10], settings, 4, echo), [])]


def test_a_reverted_patch_is_not_passed_on(trtllm, patched):
    samplerkit_patches.revert("trtllm.context-logits")
    assert start_pool(trtllm).env["TLLM_SAMPLERKIT_PATCHES"] == "trtllm,-trtllm.context-logits"
    samplerkit_patches.revert()
    assert "TLLM_SAMPLERKIT_PATCHES" not in os.environ
