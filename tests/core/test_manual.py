"""The manual against the product."""

import json
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from samplerkit import Settings
from samplerkit.foreign_fields import ALIASES
from samplerkit.steps import STEPS
from tests.support.environment import ROOT
from tests.support.manual import blocks

REFERENCE = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_reference_has_every_setting_with_its_default():
    documented = {n: json.loads(value) for n, value in re.findall(r"`(\w+)=([^`]+)`", REFERENCE)}
    assert documented == Settings().model_dump(mode="json")


def test_the_reference_has_the_steps_in_order_with_their_settings():
    rows = re.findall(r"^\| `(\w+)` \| (`\w+=.*?) \|", REFERENCE, re.MULTILINE)
    documented = [(step, tuple(re.findall(r"(\w+)=", fields))) for step, fields in rows]
    assert documented == [(step.name, step.fields) for step in STEPS]


def test_the_reference_has_every_alias():
    section = REFERENCE.partition("## What clients send")[2]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.MULTILINE)
    documented = {alias: name for name, others in rows for alias in re.findall(r"\w+", others)}
    assert documented | {"dynamic_temperature": "dynatemp"} == ALIASES


def test_the_references_example_holds():
    (example,) = blocks("docs/settings.md", "python")
    assert "assert" in example
    exec(example, {})


@pytest.mark.triton
def test_a_step_added_as_the_manual_says_runs_on_every_path(tmp_path):
    package = shutil.copytree(ROOT / "core/samplerkit", tmp_path / "samplerkit")
    (step,) = blocks("docs/architecture.md", "python")
    (package / "steps/max_gap.py").write_text(textwrap.dedent(step))
    for name, old, new in [
        ("settings.py", "    top_k:", "    max_gap: values.NonNegative = 0.0\n    top_k:"),
        ("steps/__init__.py", "    TopK(),", "    MaxGap(),\n    TopK(),"),
        ("steps/__init__.py", "\nif TYPE", "from samplerkit.steps.max_gap import MaxGap\nif TYPE"),
    ]:
        (package / name).write_text((package / name).read_text().replace(old, new))
    code = f"""
        import sys; sys.path.append({str(ROOT)!r})
        from tests.core import paths
        settings = dict(temperature=2, max_gap=1, min_p=0.01)
        for run in (paths.apply, paths.plain_torch, paths.triton):
            print(paths.run_row(run, settings, [4, 2, 0]).tolist())
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path)
    assert printed.decode().splitlines() == ["[2.0, 1.0, -inf]"] * 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_ci_runs_the_readmes_test_command():
    assert blocks("README.md", "sh")[1] in (ROOT / ".ci/run").read_text()
