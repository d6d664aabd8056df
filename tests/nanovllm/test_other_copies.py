"""Users have vendored copies that differ. These are the real source, edited to be like them."""

import importlib.util
import inspect
import sys

import pytest
import torch
from nanovllm.engine import model_runner
from nanovllm.layers import sampler
from nanovllm.utils import context

import samplerkit_patches
from samplerkit_patches import AlreadyFixed, Unrecognised
from samplerkit_patches.nanovllm import (
    greedy_neighbours,
    ignored_settings,
    inference_tensor,
    state_updates,
)

SOURCE = inspect.getsource(model_runner)
RUN_MODEL = "self.run_model(input_ids, positions, is_prefill)"
WITHOUT_SAMPLERS = """
class ModelRunner:
    def prepare_sample(self, seqs):
        return [seq.temperature for seq in seqs]

    def run(self, seqs, is_prefill):
        return self.sampler(self.run_model(seqs), self.prepare_sample(seqs))
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(source):
        (tmp_path / "copy_of_runner.py").write_text(source)
        spec = importlib.util.spec_from_file_location("a_copy", tmp_path / "copy_of_runner.py")
        monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[spec.name])
        return sys.modules[spec.name]

    return load


@pytest.mark.parametrize(
    ("patch", "source"),
    [
        (inference_tensor, SOURCE.replace(RUN_MODEL, f"{RUN_MODEL}.clone()")),
        (inference_tensor, SOURCE.replace("def run(", "@torch.inference_mode()\n    def run(")),
        (ignored_settings, SOURCE.replace("== 1.0", "!= 1.0")),
        (inference_tensor, WITHOUT_SAMPLERS),
        (ignored_settings, WITHOUT_SAMPLERS),
        (state_updates, WITHOUT_SAMPLERS),
    ],
    ids=lambda value: getattr(value, "__name__", "").rpartition(".")[2],
)
def test_a_copy_without_the_fault_is_left_alone(load, patch, source):
    with pytest.raises(AlreadyFixed):
        patch.plan(load(source))


@pytest.mark.parametrize(
    "source",
    [SOURCE.replace("== 1.0", "!= 1.0"), SOURCE.replace(RUN_MODEL, f"{RUN_MODEL}.clone()", 1)],
    ids=["flags right", "one path mended"],
)
def test_a_copy_that_still_crashes_is_patched(load, source):
    assert [wrap.name for wrap in inference_tensor.plan(load(source))] == ["run_model"]


def test_a_copy_that_passes_more_to_its_sampler_is_not_touched(load):
    source = SOURCE.replace(
        "return temperatures, cfg_scales,", "return temperatures, 0, cfg_scales,"
    )
    with pytest.raises(Unrecognised, match="prepare_sample"):
        ignored_settings.plan(load(source))


def edited(*replacements):
    source = SOURCE
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    return source


HOOK = "logits_processor_update_state"
REWORDED = [
    (ignored_settings, edited(("== 1.0", "== 1")), ["prepare_sample", "run_model"]),
    (
        ignored_settings,
        edited(("seq.top_p == 1.0", "seq.top_p != 1.0"), ("penalty == 1.0", "penalty in (1,)")),
        ["prepare_sample", "run_model"],
    ),
    # A clone, but of something else.
    (
        inference_tensor,
        edited((f"= {RUN_MODEL}", f"= {RUN_MODEL}; positions = positions.clone()")),
        ["run_model"],
    ),
    (
        inference_tensor,
        edited(("def run(", "@torch.inference_mode(False)\n    def run(")),
        ["run_model"],
    ),
    (state_updates, edited((f"seqs[0].{HOOK}(", f"seqs[:1].pop().{HOOK}(")), ["run"]),
]


@pytest.mark.parametrize(("patch", "source", "wrapped"), REWORDED, ids=range(len(REWORDED)))
def test_a_reworded_copy_that_still_has_the_fault_is_patched(load, patch, source, wrapped):
    assert [wrap.name for wrap in patch.plan(load(source))] == wrapped


def test_a_sampler_that_mentions_k_of_0_and_still_clamps_it_is_patched(load):
    source = inspect.getsource(sampler).replace("k_clamped =", "off = k <= 0; k_clamped =")
    plan = greedy_neighbours.plan(model_runner, load(source))
    assert [wrap.name for wrap in plan] == ["prepare_sample"]


def test_a_sampler_that_would_misread_a_large_k_is_not_touched(load):
    source = inspect.getsource(sampler).replace("k.clamp(1, vocab_size)", "k.clamp(1, 1)")
    with pytest.raises(Unrecognised, match="beyond the vocabulary"):
        greedy_neighbours.plan(model_runner, load(source))


def notifying_all(prefix, tokens):
    old = f" {prefix}seqs[0].{HOOK}({tokens}[0])"
    return old, f" [s.{HOOK}(t) for s, t in zip({prefix}seqs, {tokens})]"


def test_state_updates_must_be_repaired_with_and_without_cfg(load):
    plain, with_cfg = notifying_all("", "token_ids"), notifying_all("cond_", "token_ids_cfg")
    with pytest.raises(AlreadyFixed):
        state_updates.plan(load(edited(plain, with_cfg)))
    with pytest.raises(Unrecognised, match=r"notifies \[0, 1\], and with CFG \[0\]"):
        state_updates.plan(load(edited(plain)))


def test_a_step_that_cannot_be_run_proves_nothing(load):
    source = edited(("== 1.0", "!= 1.0"), ("is_cfg_batch = ", "is_cfg_batch = self.ready and "))
    assert ignored_settings.plan(load(source))


def test_a_copy_that_builds_its_tensors_for_cuda_is_tried_on_the_cpu(load):
    on_cuda = 'torch.ones(len(seqs), pin_memory=True).pin_memory().to("cuda")'
    source = WITHOUT_SAMPLERS.replace("[seq.temperature for seq in seqs]", on_cuda)
    with pytest.raises(AlreadyFixed, match="no top-k"):
        greedy_neighbours.plan(load(f"import torch\n{source}"), sampler)


def test_trying_a_step_leaves_a_running_steps_context_and_the_generator_alone():
    context.set_context(True)
    running, random_state = context.get_context(), torch.get_rng_state()
    samplerkit_patches.apply("nanovllm")
    assert context.get_context() is running
    assert torch.equal(torch.get_rng_state(), random_state)
    assert model_runner.reset_context is context.reset_context
    context.reset_context()
