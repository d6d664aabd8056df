"""A release of vLLM that is too old for the plugin."""

import subprocess
import sys

from tests.support.environment import ROOT

PROGRAM = """
import torch
from vllm import SamplingParams
from tests.support import vllm_engine

torch.ops._C.silu_and_mul = None  # This release looks it up on a CPU too, and never calls it.
with vllm_engine.offline() as llm:
    (result,) = llm.generate("I like trains. I like", SamplingParams(temperature=0, max_tokens=1))
    print("said:", result.outputs[0].text)
    try:
        llm.generate("I", SamplingParams(extra_args={"dry_multiplier": 1}))
    except Exception as error:
        print("refused:", error)
"""


def test_it_starts_says_so_once_and_refuses_our_settings():
    command = [sys.executable, "-c", "import tests.support.environment" + PROGRAM]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = (done.stdout + done.stderr).splitlines()
    assert "said:  trains" in lines
    assert any(line.startswith("refused: dry_multiplier cannot be used") for line in lines)
    (logged,) = [line for line in lines if "samplerkit" in line and "WARNING" in line]
    assert "do not work with vLLM 0.30" in logged
    assert "Model Runner V1" in logged
