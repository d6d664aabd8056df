"""The verdicts on llama.cpp's own server, with its default cuts left on."""

import socket
import subprocess
import time

import httpx
import pytest

from tests.check.running import check_url, troubles
from tests.support.environment import LLAMA_CPP
from tests.support.gguf_model import write_gguf


@pytest.fixture
def llama_server(tmp_path):
    model, log = tmp_path / "model.gguf", tmp_path / "server.log"
    write_gguf(model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [LLAMA_CPP / "bin/llama-server", "--model", model, "--offline", "--threads", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "1024", "--parallel", "4"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            url = f"http://127.0.0.1:{port}"
            deadline = time.monotonic() + 120
            while not is_ready(url):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            process.kill()
            model.unlink()


def is_ready(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


def test_verdicts(llama_server):
    report = check_url(llama_server)
    lacking = ["tfs", "top_a", "epsilon", "eta", "smoothing", "no_repeat_ngram", "loop_guard"]
    lacking.append("thinking_budget")
    lacking += ["banned_strings"]
    assert troubles(report) == dict.fromkeys(lacking, "ignored") | {"prompt_logprobs": "undecided"}
    assert report.error is None
    assert report.findings["repetition_penalty"].evidence.startswith("repeat_penalty=")
    assert report.findings["dynamic_temperature"].evidence.startswith("dynatemp_range=")
    assert "samplers=" in report.findings["adaptive_p"].evidence
