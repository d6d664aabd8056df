"""A pytest plugin for the process that runs vLLM's tests, where `tests` is vLLM's package."""

import importlib.metadata
import json
import random
import sys
from pathlib import Path
from types import FunctionType

import pytest
import torch

outcomes, hooks = {}, []


def pytest_addoption(parser):
    parser.addoption("--record", type=Path, help="the JSON file to write")
    parser.addoption("--only", type=Path, help="a JSON list of the tests and files to run")
    parser.addoption("--without-samplerkit", action="store_true")


def pytest_configure(config):
    if config.getoption("without_samplerkit"):
        hide_samplerkit()
    from vllm.plugins import load_general_plugins

    # An engine's processes do this as they start. Most of these tests start no engine.
    load_general_plugins()


def hide_samplerkit():
    """VLLM_PLUGINS would leave the logits processor's entry point."""
    entry_points = importlib.metadata.entry_points

    def others(**selection):
        found = entry_points(**selection)
        if "group" not in selection:
            return found
        return type(found)(entry for entry in found if entry.dist.name != "samplerkit")

    importlib.metadata.entry_points = others


def pytest_collection_modifyitems(config, items):
    if path := config.getoption("only"):
        only = set(json.loads(path.read_text()))
        items[:] = [item for item in items if {item.nodeid, item.nodeid.partition("::")[0]} & only]


def pytest_collection_finish():
    """The tests' modules have imported vLLM's by now."""
    hooks.extend(find_hooks())


def find_hooks():
    """The attributes of vLLM's modules and classes that hold a wrapper, or code of ours."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "vllm":
            classes = [it for it in vars(module).values() if issubclass(type(it), type)]
            for owner in [module, *(it for it in classes if it.__module__ == name)]:
                for attribute, value in list(vars(owner).items()):
                    if is_hook(value):
                        yield f"{owner.__name__}.{attribute}"


def is_hook(value):
    """Goes by `type` and `__globals__`, since a wrapper copies most else from what it wraps."""
    if type(value) is FunctionType:
        return value.__globals__.get("__name__", "").startswith("samplerkit")
    return any(kind.__name__.endswith("FunctionWrapper") for kind in type(value).__mro__)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Some tests draw their data at random, and must get the same in both runs."""
    random.seed(0)
    torch.manual_seed(0)


def pytest_collectreport(report):
    if not report.passed:
        outcomes[report.nodeid] = describe(report)


def pytest_runtest_logreport(report):
    if outcomes.get(report.nodeid, "passed") == "passed":
        outcomes[report.nodeid] = describe(report)


def describe(report):
    return "passed" if report.passed else f"{report.outcome}: {report.longreprtext}"


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session):
    record = {"outcomes": outcomes, "hooks": hooks, "imported": "samplerkit" in sys.modules}
    session.config.getoption("record").write_text(json.dumps(record))
