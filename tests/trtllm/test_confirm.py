"""examples/trtllm_confirm.py must pass when all is well, and catch each fault that it looks for."""

import importlib

import pytest

from tests.trtllm import mpi

SCRIPT = mpi.ROOT / "examples/trtllm_confirm.py"
LAYOUTS = ["one-gpu", "pipeline", "attention-dp"]


@pytest.fixture
def confirm(trtllm, monkeypatch, capsys):
    """Runs it in this process on a release of the stand-in, and returns the wrong lines."""

    def run(era, layouts):
        monkeypatch.setitem(trtllm.LLM.__init__.__kwdefaults__, "era", era)
        monkeypatch.syspath_prepend(SCRIPT.parent)  # Its processors are pickled by module name.
        status = importlib.import_module(SCRIPT.stem).main("toy", layouts)
        lines = capsys.readouterr().out.splitlines()
        wrong = [line.partition(":")[0].strip() for line in lines if "WRONG" in line]
        assert status == bool(wrong)
        assert sum(": right" in line for line in lines) + len(wrong) == 1 + 6 * len(layouts)
        return wrong

    return run


@pytest.mark.parametrize("era", ["1.0", "1.3"])
def test_every_line_is_right_in_every_layout(confirm, era):
    assert confirm(era, LAYOUTS) == []


def test_every_line_is_right_through_real_mpi_workers():
    done = mpi.python(SCRIPT, "toy")
    assert (done.returncode, done.stdout.count(": right")) == (0, 7), done.stdout + done.stderr
    assert "1 of 1 workers have reported" in done.stdout
    assert "pipeline: not run, it needs two GPUs" in done.stdout


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_catches_unpatched_workers_and_a_failure_that_spreads(confirm, unpatched, layout):
    assert {"workers are patched", "one request fails alone"} < set(confirm("1.2", [layout]))


def test_it_catches_processors_that_are_never_called(confirm, monkeypatch):
    monkeypatch.setattr("samplerkit_patches.trtllm.deferred_processors.run", lambda *_: None)
    assert "newest token is seen" in confirm("1.3", ["pipeline"])


def test_it_catches_greedy_sampling(confirm, monkeypatch):
    def argmax(self, logits, request, ahead):
        return int(logits.argmax())

    monkeypatch.setattr("tensorrt_llm._torch.pyexecutor.sampler.TorchSampler._draw", argmax)
    assert confirm("1.3", ["one-gpu"]) == ["sampling is not greedy"]


def test_it_catches_a_tokenizer_that_cannot_be_read(confirm, monkeypatch):
    monkeypatch.setattr("samplerkit.text.vocabulary._mistral_tokenizer", lambda tokenizer: None)
    assert confirm("1.3", ["one-gpu"]) == ["dry reads a mistral tokenizer"]
