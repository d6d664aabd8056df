"""Whichever of vLLM's own tests passes without samplerkit passes with it loaded and unused.

They come from the source distribution, which the nox session `vllm-own` downloads.
"""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.environment import ROOT
from tests.vllm_own.workspace import unpack_tests, write_models

SOURCE = Path(os.environ.get("SAMPLERKIT_TEST_VLLM_SOURCE", ROOT / ".nox/vllm-source"))
SERVING = "tests/entrypoints/unit_tests"

# For each part, how many tests must pass, and their files. The others need a GPU or another model.
PARTS = {
    "scheduler": (
        300,
        "tests/v1/core/test_async_scheduler.py",
        "tests/v1/core/test_scheduler.py",
        "tests/v1/streaming_input/test_scheduler_streaming.py",
    ),
    "input and output": (
        80,
        "tests/v1/engine/test_input_processor_executor.py",
        "tests/v1/engine/test_input_processor_trace_replay.py",
        "tests/v1/engine/test_output_processor.py",
        "tests/v1/engine/test_parallel_sampling.py",
        "tests/v1/streaming_input/test_async_llm_streaming.py",
    ),
    "serving": (
        1050,
        f"{SERVING}/anthropic",
        f"{SERVING}/openai/chat_completion",
        f"{SERVING}/openai/completion",
        f"{SERVING}/openai/responses",
        f"{SERVING}/openai/test_penalty_default_resolution.py",
        f"{SERVING}/openai/test_render_parity.py",
        f"{SERVING}/openai/test_session_id.py",
        f"{SERVING}/openai/test_stop_token_ids.py",
        f"{SERVING}/openai/test_watermarking.py",
        f"{SERVING}/scale_out/token_in_token_out/test_generate_stream.py",
        f"{SERVING}/speech_to_text/test_temperature_fallback.py",
    ),
}

every_part = pytest.mark.parametrize("part", PARTS)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    unpack_tests(SOURCE / f"vllm-{version('vllm')}.tar.gz", folder)
    write_models(folder)
    (folder / "pytest.ini").touch()
    return folder


def run(workspace, *arguments):
    """In a process that has no network, since some of the tests would download files."""
    record = workspace / "record.json"
    record.unlink(missing_ok=True)
    paths = [os.environ.get("PYTHONPATH"), Path(__file__).parent / "plugin", SOURCE / "tools"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "HF_HOME": str(workspace / "no-models"),
        "HF_HUB_OFFLINE": "1",
    }
    command = [
        *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
        *(sys.executable, "-m", "pytest", "-p", "record_outcomes", f"--record={record}"),
        # The topmost conftest.py needs the libraries of vLLM's whole test suite.
        *("--confcutdir=tests/v1", "--continue-on-collection-errors", "-q"),
        "--tb=native",  # pytest's own styles parse a test's whole file again for each failure.
        *arguments,
    ]
    done = subprocess.run(
        command, cwd=workspace, env=environment, capture_output=True, text=True, timeout=1200
    )
    assert done.returncode in (0, 1), done.stdout[-3000:] + done.stderr[-3000:]
    return json.loads(record.read_text())


@pytest.fixture(scope="module")
def loaded(workspace):
    return run(workspace, *(path for _, *paths in PARTS.values() for path in paths))


@pytest.fixture(scope="module")
def stock(workspace, loaded):
    """Only the tests that did not pass with the plugin."""
    failed = [test for test, outcome in loaded["outcomes"].items() if outcome != "passed"]
    (only := workspace / "only.json").write_text(json.dumps(failed))
    files = sorted({test.partition("::")[0] for test in failed})
    return run(workspace, "--without-samplerkit", f"--only={only}", *files)


def passed(record, part):
    paths = PARTS[part][1:]
    outcomes = record["outcomes"].items()
    return [test for test, result in outcomes if result == "passed" and test.startswith(paths)]


def test_the_plugin_is_in_one_run_and_not_in_the_other(loaded, stock):
    assert loaded["hooks"]
    assert (stock["hooks"], stock["imported"]) == ([], False)


def test_every_test_that_failed_was_run_again(loaded, stock):
    failed = {test for test, outcome in loaded["outcomes"].items() if outcome != "passed"}
    assert {test for test in failed if "::" in test} <= stock["outcomes"].keys()


@every_part
def test_enough_of_them_pass(loaded, part):
    assert len(passed(loaded, part)) >= PARTS[part][0]


@every_part
def test_none_fails_because_of_the_plugin(loaded, stock, part):
    outcomes, broken = loaded["outcomes"], passed(stock, part)
    # A file that could not be imported has one outcome for all its tests.
    reasons = [outcomes.get(test) or outcomes[test.partition("::")[0]] for test in broken]
    if broken:
        details = (f"{test}\n{reason}" for test, reason in zip(broken, reasons, strict=True))
        summary = f"{len(broken)} of vLLM's tests pass only without samplerkit."
        pytest.fail("\n\n".join([summary, *details]), pytrace=False)
