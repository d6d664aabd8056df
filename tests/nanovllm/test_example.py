import runpy
import sys

import nanovllm

import samplerkit_nanovllm
from tests.support import reference
from tests.support.environment import ROOT
from tests.support.manual import run_readme_line
from tests.support.nanovllm import load_llm, load_model


class Letters:
    """A tokenizer for the tiny model: 64 characters from "0" on."""

    eos_token_id, all_special_ids = None, ()

    def __len__(self):
        return 64

    def encode(self, text, **_):
        return [(ord(letter) - 48) % 64 for letter in text]

    def decode(self, tokens, **_):
        return "".join(chr(48 + token) for token in tokens)


def test_the_example_prints_what_the_definitions_give(monkeypatch, capsys):
    llm, letters = load_llm(), Letters()
    monkeypatch.setattr(llm, "tokenizer", letters)
    monkeypatch.setattr(nanovllm, "LLM", lambda model, enforce_eager: llm)
    monkeypatch.setattr(sys, "argv", ["example", "a-model", "--prompt=12345"])
    monkeypatch.delitem(sys.modules, "samplerkit_patches.auto", raising=False)
    capsys.readouterr()
    runpy.run_path(ROOT / "examples/nanovllm_dry.py")
    settings = {
        "Greedy": {},
        "Penalty": {"repetition_penalty": 1.3, "ignore_prompt": True},
        "DRY": {"dry_multiplier": 0.8, "dry_breaker_ids": letters.encode(":")},
    }
    expected = {
        title: letters.decode(reference.greedy(load_model(), letters.encode("12345"), chosen, 60))
        for title, chosen in settings.items()
    }
    assert capsys.readouterr().out.splitlines() == [f"{k}: {v!r}" for k, v in expected.items()]
    assert len(set(expected.values())) == 3


def test_the_readmes_line(monkeypatch):
    llm, params = load_llm(), nanovllm.SamplingParams(temperature=1e-5, max_tokens=60)
    monkeypatch.setattr(llm, "tokenizer", Letters())
    names = {"samplerkit_nanovllm": samplerkit_nanovllm, "llm": llm, "params": params}
    (output,) = run_readme_line("nano-vllm", prompt="12345", **names)
    settings = {"dry_multiplier": 0.8, "dry_breaker_ids": Letters().encode(":")}
    assert output["token_ids"] == reference.greedy(load_model(), [1, 2, 3, 4, 5], settings, 60)
