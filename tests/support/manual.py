"""The code in the README and the docs, for tests to run."""

import re

from tests.support.environment import ROOT


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)


def run_readme_line(engine, **names):
    """The `output` of the README's line for this engine."""
    (block,) = blocks("README.md", "python")
    names["settings"] = {"dry_multiplier": 0.8}
    exec(re.search(rf"^# {engine}\n(.*)", block, re.MULTILINE)[1], names)
    return names["output"]
