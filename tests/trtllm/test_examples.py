"""The example scripts, which hold the reported cases, on the stand-in with a real model."""

import runpy
import sys

import samplerkit_trtllm
from tests.support.environment import MODEL, ROOT
from tests.support.manual import run_readme_line


def run(script, *arguments):
    sys.modules.pop("samplerkit_patches.auto", None)  # It acts when it is imported.
    return runpy.run_path(str(ROOT / "examples" / script))["main"](*arguments)


def reported_cases(capsys):
    lines = capsys.readouterr().out.splitlines()
    return "".join(line for line in lines if "context logits" in line or "newest token" in line)


def test_the_reported_cases_are_wrong_unpatched(unpatched, capsys):
    assert run("trtllm_confirm.py") == 1
    assert reported_cases(capsys).count("WRONG") == 3


def test_the_reported_cases_are_right_patched(capsys):
    assert run("trtllm_confirm.py") == 0
    assert reported_cases(capsys).count(": right") == 3


def test_dry_breaks_the_loop(capsys):
    assert run("trtllm_generate.py") == 0
    assert "plain: ' one two three one two three'" in capsys.readouterr().out


def test_the_legacy_runtime_repeats_a_token_unpatched(unpatched, capsys):
    assert run("trtllm_legacy.py", MODEL) == 1
    assert "1.0 * logits: ' one one one one one one'" in capsys.readouterr().out


def test_the_legacy_runtime_is_right_patched(capsys):
    assert run("trtllm_legacy.py", MODEL) == 0
    assert "1.0 * logits: ' one two three one two three'" in capsys.readouterr().out


def test_the_readmes_line(trtllm):
    with trtllm.LLM(model=MODEL) as llm:
        names = {"samplerkit_trtllm": samplerkit_trtllm, "llm": llm}
        output = run_readme_line("TensorRT-LLM", prompt="I like trains. " * 5 + "I like", **names)
    assert output.outputs[0].text
    assert not output.outputs[0].text.startswith(" trains")
