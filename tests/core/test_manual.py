"""The manual against the product."""

import json
import re

import pytest

from samplerkit import Settings
from samplerkit.config.names import spellings
from samplerkit.engine import Request, admit, load_policy
from samplerkit.engine.live_policy import ABLE_ENGINE, try_policy
from samplerkit.steps.registry import registry
from tests.support.environment import ROOT
from tests.support.manual import blocks

REFERENCE = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_reference_has_every_setting_with_its_default():
    documented = {n: json.loads(value) for n, value in re.findall(r"`(\w+)=([^`]+)`", REFERENCE)}
    assert documented == Settings().model_dump(mode="json")


def test_the_reference_has_the_steps_in_order_with_their_settings():
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \| (`\w+=.*?) \|", REFERENCE, re.MULTILINE)
    documented = [(int(at), step, tuple(re.findall(r"(\w+)=", it))) for at, step, it in rows]
    assert documented == [(step.place, step.name, step.fields) for step in registry().steps]


def test_the_reference_has_every_alias():
    section = REFERENCE.partition("## What clients send")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.MULTILINE)
    documented = {alias: name for name, others in rows for alias in re.findall(r"[\w.]+", others)}
    assert documented == {alias: name for alias, name in spellings().items() if alias != name}


@pytest.mark.parametrize("page", ["docs/settings.md", "docs/engine-kit.md"])
def test_the_example_holds(page):
    examples = blocks(page, "python")
    assert examples
    for example in examples:
        assert "assert" in example
        exec(example, {})


def test_the_manuals_step_is_the_example_that_is_tested():
    (step,) = blocks("docs/architecture.md", "python")
    assert (ROOT / "examples/custom_step/samplerkit_p_less.py").read_text().endswith(step)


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


def test_no_example_puts_dry_or_xtc_on_a_request_that_did_not_pick_it(tmp_path):
    pages = ["README.md", "docs/policy.md", "docs/thinking.md"]
    policies = [text for page in pages for text in blocks(page, "yaml")]
    policies.append((ROOT / "examples/policy.yaml").read_text())
    for page in PAGES:
        policies += re.findall(
            r"""'\{"samplerkit": (\{(?!"preset": "house).*\})\}'""", page.read_text("utf-8")
        )
    assert len(policies) > 9
    for text in policies:
        (path := tmp_path / "policy.yaml").write_text(text)
        policy = load_policy(str(path))
        try_policy(policy, ABLE_ENGINE)
        for request in (Request(), Request(calls_tools=True)):
            for part in admit({}, policy, ABLE_ENGINE, request).settings.by_part():
                assert (part.dry_multiplier, part.xtc_probability) == (0, 0), text
