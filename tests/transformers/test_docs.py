"""What the manual and the example tell users to run."""

import re
import runpy

import transformers

import samplerkit_transformers
from samplerkit_transformers import generate_kwargs
from tests.support import reference
from tests.support.environment import ROOT
from tests.support.manual import run_readme_line


def test_the_example_loops_only_without_dry(capsys):
    runpy.run_path(str(ROOT / "examples/transformers_dry.py"))
    loops = [line.count("I like trains.") > 2 for line in capsys.readouterr().out.splitlines()]
    assert loops == [True, False, False, False, False, False]


def test_the_manuals_snippets_generate(tokenizer):
    page = (ROOT / "docs/engines/transformers.md").read_text(encoding="utf-8")
    snippets = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(snippets) == 2
    inputs = tokenizer("Once upon", return_tensors="pt")
    for snippet in snippets:
        names = {"model": reference.tiny_model(len(tokenizer)), "tokenizer": tokenizer}
        exec(snippet, {"inputs": inputs}, names)
        assert names["output"].shape == (1, 22)


def test_generate_kwargs_work_in_a_pipeline(tokenizer):
    model, prompt = reference.load_model(), "I like trains. I like trains. I like"
    settings = {"dry_multiplier": 5, "temperature": 0}
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    (result,) = pipeline(prompt, max_new_tokens=4, **generate_kwargs(settings, tokenizer))
    tokens = reference.greedy(model, tokenizer.encode(prompt), settings, 4, tokenizer)
    assert result["generated_text"] == prompt + tokenizer.decode(tokens)
    assert not result["generated_text"].startswith(f"{prompt} trains.")


def test_the_readmes_line(tokenizer):
    inputs = tokenizer("I like trains. " * 5 + "I like", return_tensors="pt")
    names = {"samplerkit_transformers": samplerkit_transformers, "tokenizer": tokenizer}
    names["inputs"] = {**inputs, "max_new_tokens": 1}
    output = run_readme_line("transformers", model=reference.load_model(), **names)
    assert tokenizer.decode(output[0, -1]) != " trains"
