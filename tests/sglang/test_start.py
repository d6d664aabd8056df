"""What stops a start, what `doctor` says of it, and the markers of the engine's parsers."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from samplerkit import SettingsError
from samplerkit.engine.wiring import Wiring
from samplerkit.reply.markers import THOUGHTS
from samplerkit_sglang import hooks
from samplerkit_sglang.registration import samplerkit_engines
from tests.support import sglang_engine
from tests.support.environment import ROOT

POLICY = {"SAMPLERKIT_CONFIG": str(ROOT / "examples/policy.yaml")}
MISFIT = "this release of SGLang, in which Req.update_finish_state takes no new_accepted_len"


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """A folder with the installed engine, in which one parameter has another name."""
    folder, installed = tmp_path_factory.mktemp("changed"), Path(find_spec("sglang").origin).parent
    shutil.copytree(installed, folder / "sglang", copy_function=os.symlink)
    file = folder / "sglang/srt/managers/req.py"
    source = file.read_text().replace("new_accepted_len", "accepted")
    file.unlink()
    file.write_text(source)
    return folder


def test_a_policy_that_would_be_lost_stops_the_start(tmp_path_factory, changed):
    cases = {
        f"a policy cannot be used with {MISFIT}": (changed, POLICY),
        "a policy cannot be used with the Rust front end": (
            tmp_path_factory.mktemp("rust"),
            POLICY | {"SGLANG_RUST_SERVER": "1"},
        ),
        "dry_multipler": (
            tmp_path_factory.mktemp("misspelt"),
            {"SAMPLERKIT_CONFIG": '{"dry_multipler": 1}'},
        ),
    }
    with contextlib.ExitStack() as stack:
        # The CPU support would only import more of the engine.
        only_ours = {"SGLANG_PLUGINS": "samplerkit"}
        servers = [
            stack.enter_context(
                sglang_engine.launch(folder, given | only_ours, model_path="unread")
            )
            for folder, given in cases.values()
        ]
        for message, server in zip(cases, servers, strict=True):
            assert server.process.wait(300) == 1
            assert server.log.splitlines()[-1].startswith("SAMPLERKIT_CONFIG: ")
            assert message in server.log.splitlines()[-1]


def run(folder, *command, **environment):
    environment = os.environ | sglang_engine.environment_in(folder) | environment
    return subprocess.check_output([sys.executable, *command], env=environment, text=True)


def test_without_a_policy_a_hook_that_does_not_fit_gets_settings_refused(changed):
    program = """
from fastapi import FastAPI
from fastapi.testclient import TestClient
from sglang.srt.plugins import load_plugins
load_plugins()
from sglang.srt.entrypoints import http_server
from sglang.srt.managers.scheduler import Scheduler
assert not hasattr(Scheduler._create_generation_req, "__wrapped__")

app = FastAPI()
app.router.route_class = http_server.ORJSONRoute
@app.post("/")
def route(request: http_server.CompletionRequest):
    return "served"
for field in ("temperature", "dry_multiplier"):
    print(TestClient(app).post("/", json={"prompt": "a", field: 1}).text)
"""
    plain, tuned = run(changed, "-c", program).splitlines()[-2:]
    assert plain == '"served"'
    assert json.loads(tuned)["detail"] == f"dry_multiplier cannot be used with {MISFIT}"


def test_a_function_that_is_not_as_its_source_says_stops_the_start(monkeypatch):
    from sglang.srt.managers.req import Req

    monkeypatch.setattr(Req, "tail_str", lambda self: "")
    only_checked = [hook for hook in hooks._HOOKS if hook.around is None]
    monkeypatch.setattr(hooks, "_WIRING", Wiring("sglang", only_checked))
    hooks._WIRING.attach()
    with pytest.raises(SettingsError, match=r"Req\.tail_str takes no new_accepted_len"):
        hooks.require_hooks()


def test_doctor(changed, tmp_path, monkeypatch):
    def report(folder):
        printed = run(folder, Path(sys.executable).with_name("samplerkit"), "doctor", "--json")
        return next(it for it in json.loads(printed)["engines"] if it["name"] == "sglang")

    assert report(tmp_path).items() >= {"version": "1.0.1", "active": True}.items()
    assert report(changed)["obstacle"] == f"It cannot be used with {MISFIT}."
    for name, value in [("SGLANG_RUST_SERVER", "1"), ("SGLANG_PLUGINS", "other")]:
        monkeypatch.setenv(name, value)
        assert name in samplerkit_engines()[0].obstacle("1.0.1")


def test_our_markers_are_those_of_the_engines_reasoning_parsers():
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    known = {name for name in ReasoningParser.DetectorMap if name.replace("-", "_") in THOUGHTS}
    assert known >= {"qwen3", "deepseek-r1", "deepseek-v4", "glm45", "gpt-oss", "kimi_k2"}
    for name in known:
        ours, theirs = THOUGHTS[name.replace("-", "_")], ReasoningParser(name).detector
        assert (theirs.think_start_token, theirs.think_end_token) == (ours.starts[0], ours.ends[0])
