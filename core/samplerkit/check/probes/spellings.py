"""Servers name one sampler in several ways. It works if any of them does."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from samplerkit.check.client import Fields, Refused
from samplerkit.check.report import Finding, Verdict

# An accusation stands only if no spelling leaves a doubt.
PRECEDENCE = (Verdict.UNDECIDED, Verdict.WRONG, Verdict.REFUSED, Verdict.IGNORED)


def try_spellings(spellings: Sequence[Fields], attempt: Callable[[Fields], Finding]) -> Finding:
    findings = []
    for fields in spellings:
        try:
            finding = attempt(fields)
        except Refused as refusal:
            findings.append(Finding(Verdict.REFUSED, f"{show(fields)} got {refusal}"))
            continue
        finding = replace(finding, evidence=f"{show(fields)} {finding.evidence}")
        if finding.verdict is Verdict.WORKS:
            return finding
        findings.append(finding)
    if findings[0].verdict is not Verdict.REFUSED:
        # It took the usual spelling, so refusing the others is no excuse.
        findings = [finding for finding in findings if finding.verdict is not Verdict.REFUSED]
    return min(findings, key=lambda finding: PRECEDENCE.index(finding.verdict))


def show(fields: Fields) -> str:
    return " ".join(f"{name}={json.dumps(value)}" for name, value in fields.items())
