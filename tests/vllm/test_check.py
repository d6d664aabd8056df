"""What `samplerkit check` says of vLLM, with the plugin and without."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from samplerkit.check.probes.routes import ROUTES
from samplerkit.check.run import PROBES
from tests.check.running import check_url, troubles

PATHS = [route.path for route in ROUTES]
BUILT_IN = [
    *["temperature", "top_k", "top_p", "min_p", "seed", "neighbours", "prompt_logprobs"],
    *["repetition_penalty", "frequency_penalty", "presence_penalty"],
]


@pytest.fixture(scope="module")
def reports(server, stock_server):
    """Each server has a core to itself, so both are checked at once."""
    with ThreadPoolExecutor(2) as pool:
        plugin, stock = pool.map(check_url, [server, stock_server])
    return {"plugin": plugin, "stock": stock}


def test_everything_works_with_the_plugin(reports):
    report = reports["plugin"]
    assert troubles(report) == {}, report
    assert report.findings.keys() >= set(PATHS)
    assert report.exit_code == 0


def test_stock_vllm_ignores_the_samplers_that_it_lacks(reports):
    report = reports["stock"]
    expected = {name: "ignored" for name in PROBES if name not in BUILT_IN}
    expected.update(dry_history="undecided", dry_in_chat="undecided")
    # Its own budget needs a reasoning parser, and it says so.
    expected["thinking_budget"] = "refused"
    expected |= dict.fromkeys(PATHS, "undecided")
    assert troubles(report) == expected, report
    assert "vllm plugin" in report.findings["dry"].cure
    assert report.findings["xtc"].cure == report.findings["dry"].cure
    assert report.exit_code == 1
