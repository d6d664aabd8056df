"""Verdicts, and what they add up to."""

from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any


class Verdict(str, Enum):
    WORKS = "works"
    IGNORED = "ignored"
    REFUSED = "refused"
    WRONG = "wrong"
    UNDECIDED = "undecided"

    @property
    def is_fault(self) -> bool:
        """A refusal is none: the client is told."""
        return self in (Verdict.IGNORED, Verdict.WRONG)


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    evidence: str
    cure: str | None = None


class Undecided(Exception):
    """A probe lacks something that a certain verdict needs."""


@dataclass
class Report:
    url: str
    model: str
    findings: dict[str, Finding] = field(default_factory=dict)
    requests: int = 0
    error: str | None = None  # Why the check is incomplete.

    @property
    def exit_code(self) -> int:
        if any(finding.verdict.is_fault for finding in self.findings.values()):
            return 1
        return 2 if self.error else 0

    def as_json(self) -> dict[str, Any]:
        return asdict(self)
