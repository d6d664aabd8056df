"""The command as a user meets it."""

import json
import os
import socket
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from samplerkit.check import client
from samplerkit.check.cures import cure
from samplerkit.check.report import Verdict
from samplerkit.check.run import PROBES
from samplerkit.cli.check import check
from tests.check.toy_model import ToyModel
from tests.check.toy_server import HttpError, ToyServer, serving
from tests.support.environment import ROOT

KEY = "sk-0123456789abcdef"


def run(*arguments, key=None):
    app = typer.Typer()
    app.command()(check)
    environment = {"SAMPLERKIT_API_KEY": key, "COLUMNS": "80"}
    return CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)


def run_on(toy, *arguments, key=None):
    with serving(toy) as url:
        return run(url, *arguments, key=key)


def test_a_table_with_progress_and_a_cure():
    toy = ToyServer(ignores=["dry_multiplier", "xtc_probability"])
    toy.owner = "tensorrt_llm"
    result = run_on(toy)
    rows = [line.split()[:2] for line in result.stdout.splitlines()]
    assert ["dry", "ignored"] in rows
    assert ["min_p", "works"] in rows
    assert "For dry, xtc:\nsamplerkit's trtllm plugin" in result.stdout
    assert f"{len(PROBES)}/{len(PROBES)} prompt_logprobs" in result.stderr
    assert result.exit_code == 1


def test_json_from_the_real_command_which_does_not_import_torch():
    script = (
        "import atexit, sys; from samplerkit.cli import main;"
        "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); main()"
    )
    with serving(ToyServer()) as url:
        command = [sys.executable, "-c", script, "check", f"{url}/v1", "--json"]
        environment = {k: v for k, v in os.environ.items() if k != "SAMPLERKIT_API_KEY"}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.stderr.splitlines()[-1] == "False"
    report = json.loads(result.stdout)
    assert report.keys() == {"url", "model", "findings", "requests", "error"}
    assert report["findings"]["xtc"].keys() == {"verdict", "evidence", "cure"}
    assert {finding["verdict"] for finding in report["findings"].values()} == {"works"}
    assert result.returncode == 0


@pytest.mark.parametrize(
    "tail", ["", "/", "/v1", "/v1/", "/v1/completions", "/v1/chat/completions"]
)
def test_urls(tail):
    assert client.api_root(f"http://127.0.0.1:1/llm{tail}") == "http://127.0.0.1:1/llm/v1"


@pytest.mark.parametrize("url", ["", "127.0.0.1:8000", "ftp://127.0.0.1", "http://", "http://[::1"])
def test_a_bad_url(url):
    result = run(url)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "must look like http://host:port" in result.stderr


@pytest.mark.parametrize("address", ["127.0.0..1:8000", "127.0.0.1:80000"])
def test_a_mistyped_address(address):
    with pytest.raises(client.CheckError, match="must look like"):
        client.api_root(f"http://{address}")


def test_no_server_and_no_password_shown():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = run(f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}")
    assert result.exit_code == 2
    assert "no answer from http://127.0.0.1" in result.stderr
    assert "secret" not in result.output


def test_choosing_a_model():
    toy = ToyServer()
    toy.models = ("small", "large")
    assert "--model: small, large" in run_on(toy).stderr
    assert "HTTP 404: no model huge" in run_on(toy, "--model", "huge").stderr
    toy.bodies.clear()
    assert run_on(toy, "--model", "large").exit_code == 0
    assert {body["model"] for body in toy.bodies} == {"large"}


class WebPage(ToyServer):
    def respond(self, path, body, headers):
        return b"<html>Welcome</html>"


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "lists no model"), (["--model", "m"], "no completion in")]
)
def test_something_else_at_the_url(arguments, message):
    result = run_on(WebPage(), *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


class Guarded(ToyServer):
    def respond(self, path, body, headers):
        sent = headers["Authorization"]
        if sent != f"Bearer {KEY}":
            raise HttpError(401, f"bad key {sent}")
        if body.get("top_a"):
            raise HttpError(400, f"[red]no[/blue] \x1b[2J for {sent}")
        return super().respond(path, body, headers)


def test_the_key_is_sent_and_a_servers_text_stays_text():
    result = run_on(Guarded(), key=KEY)
    assert result.exit_code == 0
    assert KEY not in result.output
    assert r"[red]no[/blue] \x1b[2J for Bearer [key]" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (None, "is not set"),
        ("sk-other", "was not accepted"),
        ("sk-other\nline", "holds characters"),
    ],
)
def test_a_missing_or_bad_key(key, message):
    result = run_on(Guarded(), key=key)
    assert result.exit_code == 2
    assert f"SAMPLERKIT_API_KEY {message}" in result.stderr
    assert "sk-other" not in result.output


class DiesOfTfs(ToyServer):
    def settings(self, body):
        if body.get("tfs", 1) < 1:
            raise ConnectionAbortedError
        return body


def test_a_server_that_dies_leaves_a_partial_report():
    result = run_on(DiesOfTfs(), "--json")
    report = json.loads(result.stdout)
    assert report["findings"]["min_p"]["verdict"] == "works"
    assert report["error"].startswith("stopped at tfs: no answer")
    assert result.exit_code == 2


def test_a_model_that_gives_no_hold():
    result = run_on(ToyServer(ToyModel(loop_logit=0)))
    assert "no sampler could be seen to work" in result.stderr
    assert result.exit_code == 2


def test_the_limit_on_requests(monkeypatch):
    monkeypatch.setattr(client, "MOST_REQUESTS", 20)
    toy = ToyServer()
    result = run_on(toy)
    assert len(toy.bodies) < 20
    assert "limit of 20 requests" in result.stderr
    assert result.exit_code == 2


@pytest.mark.parametrize(
    ("owner", "probe", "patch"),
    [
        ("tensorrt_llm", "prompt_logprobs", "trtllm.context-logits"),
        ("tensorrt_llm", "dry_history", "trtllm.processor-calls"),
        ("aphrodite", "dry_history", "aphrodite.dry-history"),
        ("aphrodite", "neighbours", "aphrodite.samplers"),
    ],
)
def test_a_fault_names_its_patch_and_a_value_that_leaves_the_others_on(owner, probe, patch):
    found = cure(owner, probe, Verdict.WRONG)
    assert patch in found
    assert found.endswith(f"SAMPLERKIT_PATCHES={patch.partition('.')[0]}")


def test_no_cure_is_claimed_for_an_unknown_server_or_fault():
    assert cure("tensorrt_llm", "top_k", Verdict.WRONG) is None
    assert cure("llamacpp", "tfs", Verdict.IGNORED) is None


def test_the_manual_lists_every_probe():
    manual = (ROOT / "docs/check.md").read_text()
    assert [name for name in PROBES if f"`{name}`" not in manual] == []
    assert f"{client.MOST_REQUESTS} requests" in manual
