"""docs/patches.md against the registry."""

import re

from samplerkit import hooks
from tests.support.environment import ROOT

MANUAL = (ROOT / "docs/patches.md").read_text()
ROWS = [
    [cell.strip() for cell in line.strip("|").split(" | ")]
    for line in MANUAL.splitlines()
    if re.match(r"\| `\w+\.[\w-]+` \|", line) and line.count(" | ") == 4
]


def test_it_lists_every_patch_once_with_its_versions_and_effect():
    listed = [
        (name.strip("`"), versions.strip("`"), re.match(r"\w+", effect)[0])
        for name, versions, _, _, effect in ROWS
    ]
    registered = [
        (patch.name, patch.versions or "all", "Yes" if patch.changes_output else "No")
        for patch in hooks.patches()
    ]
    assert registered
    assert sorted(listed) == sorted(registered)


def test_every_patch_belongs_to_a_described_engine():
    engines = {engine.name for engine in hooks.engines()}
    assert hooks.problems == {}
    for patch in hooks.patches():
        assert patch.engine in engines
        assert patch.name.startswith(f"{patch.engine}.")
