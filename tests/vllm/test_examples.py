import json
import runpy
import subprocess

from tests.support import vllm_engine
from tests.support.environment import ROOT
from tests.support.manual import blocks


def run_example(name, capfd, *args, **kwargs):
    runpy.run_path(str(ROOT / "examples" / name))["main"](*args, **kwargs)
    lines = [line for line in capfd.readouterr().out.splitlines() if "DRY:" in line]
    assert ["I like trains" in line for line in lines] == [True, False]


def test_offline(capfd):
    run_example("vllm_offline.py", capfd, **vllm_engine.SMALL)


def test_openai_client(capfd, server):
    run_example("vllm_openai_client.py", capfd, f"{server}/v1")


def test_the_manuals_request(server):
    _, request = blocks("docs/engines/vllm.md", "sh")[0].split("\n", 1)
    # Greedy, so that only DRY can take the model out of its loop.
    request = request.replace("127.0.0.1:8000", server).replace("{", '{"temperature": 0, ')

    def text(command):
        return json.loads(subprocess.check_output(command, shell=True))["choices"][0]["text"]

    assert "I like trains" in text(request.replace("0.8", "0"))
    assert "I like trains" not in text(request)
