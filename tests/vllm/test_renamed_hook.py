"""A later vLLM, made from this one by renaming a method that the plugin relies on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import vllm

from tests.support.environment import ROOT
from tests.vllm.guarding import assert_greedy
from tests.vllm.renamed import PROMPT

HOOK = "_update_after_schedule"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """All of the package is linked, but for the scheduler's files, which are rewritten."""
    folder = tmp_path_factory.mktemp("later")
    real, later = Path(vllm.__file__).parent, folder / "vllm"
    for name in ("v1", "core", "sched"):
        later.mkdir()
        for path in real.iterdir():
            if path.name != name:
                (later / path.name).symlink_to(path)
        real, later = real / name, later / name
    later.mkdir()
    for path in real.glob("*.py"):
        (later / path.name).write_text(path.read_text().replace(HOOK, "_after_scheduling"))
    environment = os.environ | {"PYTHONPATH": f"{folder}:{os.environ.get('PYTHONPATH', ROOT)}"}
    return lambda *command: subprocess.run(
        command, env=environment, cwd=ROOT, capture_output=True, text=True
    )


def test_what_needs_it_is_refused_by_name_and_a_plain_request_is_stock(run, tokenizer):
    result = run(sys.executable, "-m", "tests.vllm.renamed")
    assert result.returncode == 0, result.stderr[-3000:]
    seen = json.loads(next(it for it in result.stdout.splitlines() if it.startswith('{"policy"')))
    for kind, name in [("policy", "--additional-config"), ("guard", "loop_guard"), ("dry", "dry_")]:
        assert name in seen[kind]
        assert f"has no Scheduler.{HOOK}" in seen[kind]
    assert len(seen["plain"]) == 4
    assert_greedy(tokenizer, PROMPT, seen["plain"])


def test_doctor_says_so(run):
    said = run(Path(sys.executable).with_name("samplerkit"), "doctor").stdout
    assert f"Scheduler.{HOOK}" in said
