"""Servers name one sampler in several ways, and allow it several ranges. One that works will do."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from samplerkit.check.bench import Bench
from samplerkit.check.client import Fields, Refused
from samplerkit.check.report import Finding, Verdict

# An accusation stands only if no variant leaves a doubt.
PRECEDENCE = (Verdict.UNDECIDED, Verdict.WRONG, Verdict.REFUSED, Verdict.IGNORED)


@dataclass(frozen=True)
class SamplerProbe:
    name: str
    variants: Sequence[Fields]
    # Values to try if the extreme ones are refused. They are too weak to accuse with.
    milder: Fields = field(default_factory=dict)

    def judge(self, bench: Bench, fields: Fields) -> Finding:
        """Its evidence reads on from the fields."""
        raise NotImplementedError

    def __call__(self, bench: Bench) -> Finding:
        findings = []
        for fields in self.variants:
            findings.append(self.attempt(bench, fields))
            if findings[-1].verdict is Verdict.WORKS:
                return findings[-1]
        if findings[0].verdict is not Verdict.REFUSED:
            # It took the usual variant, so refusing the others is no excuse.
            findings = [finding for finding in findings if finding.verdict is not Verdict.REFUSED]
        return min(findings, key=lambda finding: PRECEDENCE.index(finding.verdict))

    def attempt(self, bench: Bench, fields: Fields) -> Finding:
        try:
            finding = self.judge(bench, fields)
        except Refused as refusal:
            milder = {name: self.milder.get(name, value) for name, value in fields.items()}
            if milder == fields:
                return Finding(Verdict.REFUSED, f"{show(fields)} got {refusal}")
            finding = self.attempt(bench, milder)
            if finding.verdict.is_fault:
                return Finding(Verdict.UNDECIDED, f"{finding.evidence}; more was refused")
            return finding
        return Finding(finding.verdict, f"{show(fields)} {finding.evidence}")


def show(fields: Fields) -> str:
    return " ".join(f"{name}={json.dumps(value)}" for name, value in fields.items())
