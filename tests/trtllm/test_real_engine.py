"""The example scripts on the real engine. Each runs in its own process, without the stand-in."""

import os
import subprocess
import sys

import pytest

from tests.support.environment import ROOT

pytestmark = pytest.mark.gpu


def run(script, *arguments, patches=""):
    finds = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('tensorrt_llm'))"
    if subprocess.run([sys.executable, "-c", finds]).returncode:
        pytest.skip("needs TensorRT-LLM")
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    env = os.environ | {"SAMPLERKIT_PATCHES": patches}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)


def test_the_faults_are_there_unpatched():
    done = run("trtllm_confirm.py", patches="none")
    assert "WRONG" in done.stdout, "this release has none of the faults"


def test_the_reported_cases_are_right_patched():
    done = run("trtllm_confirm.py")
    assert done.returncode == 0, done.stdout
    assert done.stdout.count(": right") >= 6, done.stdout


def test_dry_breaks_the_loop():
    done = run("trtllm_generate.py")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("patches", "status"), [("none", 1), ("all", 0)])
def test_the_legacy_runtime(patches, status):
    if not (engine := os.environ.get("SAMPLERKIT_TEST_TRTLLM_ENGINE")):
        pytest.skip("set SAMPLERKIT_TEST_TRTLLM_ENGINE to SmolLM2-135M-Instruct from trtllm-build")
    done = run("trtllm_legacy.py", engine, patches=patches)
    assert "1.0 * logits" in done.stdout
    assert done.returncode == status, done.stdout
