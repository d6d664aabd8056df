"""Short ways to run a check and read its report."""

from contextlib import closing

from samplerkit.check.client import Client
from samplerkit.check.run import run_check
from tests.check.toy_server import serving


def check_url(url):
    with closing(Client(url)) as client:
        return run_check(client, None, lambda _: None)


def check_toy(toy):
    with serving(toy) as url:
        return check_url(url)


def troubles(report):
    """Every verdict but "works"."""
    verdicts = {name: finding.verdict.value for name, finding in report.findings.items()}
    return {name: verdict for name, verdict in verdicts.items() if verdict != "works"}


def faults(report):
    return {name: v for name, v in troubles(report).items() if v in ("ignored", "wrong")}
