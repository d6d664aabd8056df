"""A report for the terminal."""

from collections import Counter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from samplerkit.check.report import Report, Verdict
from samplerkit.printable import printable

STYLES = {
    Verdict.WORKS: "green",
    Verdict.IGNORED: "bold red",
    Verdict.WRONG: "bold red",
    Verdict.REFUSED: "yellow",
    Verdict.UNDECIDED: "dim",
}


def print_report(report: Report, console: Console) -> None:
    console.print(plain(f"{report.model} at {report.url}\n"), soft_wrap=True)
    table = Table(box=None, pad_edge=False)
    table.add_column("Probe", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)
    table.add_column("Evidence", overflow="fold")
    cured: dict[str, list[str]] = {}
    for name, finding in report.findings.items():
        verdict = Text(finding.verdict.value, STYLES[finding.verdict])
        table.add_row(name, verdict, plain(finding.evidence))
        if finding.cure:
            cured.setdefault(finding.cure, []).append(name)
    console.print(table)
    counts = Counter(finding.verdict for finding in report.findings.values())
    totals = "".join(f"{v.value} {counts[v]}, " for v in Verdict if counts[v])
    console.print(Text(f"\n{totals}in {report.requests} requests"))
    for cure, names in cured.items():
        console.print(plain(f"\nFor {', '.join(names)}:\n{cure}"))


def plain(text: str) -> Text:
    """Text from a server is neither markup nor terminal control codes."""
    return Text(printable(text, keep="\n"))
