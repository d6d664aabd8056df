import runpy
import sys

import exllamav2

import samplerkit_exllamav2
from tests.support.environment import ROOT
from tests.support.exllamav2 import Cache, Model, make_generator, model_folder
from tests.support.manual import run_readme_line


def test_the_example_leaves_the_loop_both_ways(monkeypatch, capsys):
    monkeypatch.setattr(exllamav2, "ExLlamaV2", Model)
    monkeypatch.setattr(exllamav2, "ExLlamaV2Cache", Cache)
    monkeypatch.setattr(sys, "argv", ["example", model_folder(), "--tokens=6", "--unpaged"])
    monkeypatch.delitem(sys.modules, "samplerkit_patches.auto", raising=False)
    runpy.run_path(ROOT / "examples/exllamav2_dry.py")
    greedy, patched, attached = capsys.readouterr().out.splitlines()
    assert "again and again and" in greedy
    assert "again and again and" not in patched + attached


def test_the_readmes_line():
    prompt = "I like trains. " * 5 + "I like"
    names = {"samplerkit_exllamav2": samplerkit_exllamav2, "generator": make_generator()}
    output = run_readme_line("ExLlamaV2", prompt=prompt, **names)
    assert output.startswith(prompt)
    assert not output.startswith(f"{prompt} trains")
