"""Users have vendored copies that differ. These are the real source, edited to be like them."""

import importlib.util
import inspect
import sys

import pytest
from nanovllm.engine import model_runner

from samplerkit_patches import AlreadyFixed, Unrecognised
from samplerkit_patches.nanovllm import ignored_settings, inference_tensor, state_updates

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
