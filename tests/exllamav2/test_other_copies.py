"""Only behaviour or a version may show that a copy lacks a fault."""

import pytest
from exllamav2.generator import ExLlamaV2DynamicJob, ExLlamaV2Sampler, sampler

import samplerkit_patches
from samplerkit_patches.exllamav2 import image_ids
from tests.support.editing import edit_method

MIX_UP = "c.dry_base = self.dry_allowed_length"


def state_of(name):
    samplerkit_patches.apply(name)
    return samplerkit_patches.status()[name].state


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("c.dry_base = c.dry_allowed_length", "applied"),
        ("c.dry_base = self.dry_base", "applied"),  # dry_range is still lost.
        ("c.dry_base, c.dry_range = self.dry_base, self.dry_range", "not needed"),
    ],
)
def test_greedy_clone_is_judged_by_the_clone(monkeypatch, line, state):
    edit_method(monkeypatch, ExLlamaV2Sampler.Settings, "greedy_clone", (MIX_UP, line))
    assert state_of("exllamav2.greedy-clone") == state


def test_a_job_that_only_mentions_inference_mode_is_patched(monkeypatch):
    mention = ("logits: torch.Tensor,", "logits: torch.Tensor, inference_mode=False,")
    edit_method(monkeypatch, ExLlamaV2DynamicJob, "receive_logits", mention)
    assert state_of("exllamav2.sampling-threads") == "applied"


def test_a_dry_that_only_mentions_the_vocabulary_size_is_patched(monkeypatch):
    mention = ("sequence_list = ", "size = tokenizer.actual_vocab_size; sequence_list = ")
    edit_method(monkeypatch, ExLlamaV2Sampler, "apply_dry", mention)
    assert [wrap.name for wrap in image_ids.plan(sampler)] == ["apply_dry"]
