import runpy

from tests.support import vllm_engine
from tests.support.environment import ROOT


def run_example(name, capsys, *args, **kwargs):
    runpy.run_path(ROOT / "examples" / name)["main"](*args, **kwargs)
    lines = [line for line in capsys.readouterr().out.splitlines() if "DRY:" in line]
    assert ["red green blue red" in line for line in lines] == [True, False]


def test_offline(capsys):
    run_example("vllm_offline.py", capsys, **vllm_engine.SMALL)


def test_openai_client(capsys, server):
    run_example("vllm_openai_client.py", capsys, f"{server}/v1")
