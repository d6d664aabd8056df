import runpy
import sys

import exllamav2

from tests.support.environment import ROOT
from tests.support.exllamav2 import Cache, Model, model_folder


def test_the_example_leaves_the_loop_both_ways(monkeypatch, capsys):
    monkeypatch.setattr(exllamav2, "ExLlamaV2", Model)
    monkeypatch.setattr(exllamav2, "ExLlamaV2Cache", Cache)
    monkeypatch.setattr(sys, "argv", ["example", model_folder(), "--tokens=6", "--unpaged"])
    monkeypatch.delitem(sys.modules, "samplerkit_patches.auto", raising=False)
    runpy.run_path(ROOT / "examples/exllamav2_dry.py")
    greedy, patched, attached = capsys.readouterr().out.splitlines()
    assert "again and again and" in greedy
    assert "again and again and" not in patched + attached
