"""Only behaviour or a version may show that a copy lacks a fault."""

import pytest
from aphrodite.v1.sample import sampler
from aphrodite.v1.worker import gpu_input_batch

import samplerkit_patches
from samplerkit_patches.aphrodite import dry_history
from tests.support.editing import edit_method
from tests.vllm_v1.kept_lists import KeptLists

FIRST = (sampler.SamplingOps, "apply_logits_processors")
SECOND = (sampler.Sampler, "_apply_sampler_order")
DIRECTLY = "(lambda logits, metadata, _: logits / metadata.repetition_penalties)("


@pytest.mark.filterwarnings("ignore::samplerkit_patches.PatchWarning")
@pytest.mark.parametrize(
    ("method", "old", "new", "state"),
    [
        (FIRST, "self.apply_penalties(", "getattr(self, 'apply_penalties')(", "applied"),
        (SECOND, "self.sampling_ops.apply_penalties(", DIRECTLY, "unrecognised"),
        (FIRST, "self.apply_penalties(", "(lambda logits, *_: logits)(", "not needed"),
        (SECOND, "not sampling_metadata.no_penalties", "False", "not needed"),
    ],
    ids=["reworded", "applied another way", "first pass gone", "second pass gone"],
)
def test_double_penalties_is_judged_by_a_run(monkeypatch, method, old, new, state):
    samplerkit_patches.revert()
    edit_method(monkeypatch, *method, (old, new))
    samplerkit_patches.apply("aphrodite")
    assert samplerkit_patches.status()["aphrodite.double-penalties"].state == state
    samplerkit_patches.revert()


def test_a_method_named_like_the_repair_of_dry_proves_nothing(monkeypatch):
    batch = gpu_input_batch.InputBatch
    monkeypatch.setattr(batch, "refresh_dry_token_history", lambda _: None, raising=False)
    plan = dry_history.plan(gpu_input_batch)
    assert [wrap.name for wrap in plan] == ["update_async_output_token_ids"]


class TestKeptLists(KeptLists):
    package = "aphrodite"
