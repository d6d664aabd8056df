"""`samplerkit check` names the patches that declare a probe."""

import pytest

from samplerkit import hooks
from samplerkit.check.cures import cure
from samplerkit.check.report import Verdict
from samplerkit.check.run import PROBES
from samplerkit_patches import Patch


def patch(name, **more):
    described = {"engine": "vllm", "symptom": "top_k is wrong.", "changes_output": True}
    return Patch(name=name, modules=("vllm",), plan=list, **described, **more)


def test_only_a_declared_probe_counts(monkeypatch):
    patches = [patch("vllm.silent"), patch("vllm.declared", cures=("top_p",))]
    monkeypatch.setattr(hooks, "patches", lambda: patches)
    assert cure("vllm", "top_k", Verdict.WRONG) is None
    assert cure("vllm", "top_p", Verdict.WRONG).startswith("vllm.declared:")


def test_a_bare_name_is_refused():
    with pytest.raises(TypeError, match="cures"):
        patch("vllm.declared", cures="dry_history")


def test_ours_name_probes_that_exist():
    declared = {probe for patch in hooks.patches() for probe in patch.cures}
    assert declared
    assert declared <= PROBES.keys()
