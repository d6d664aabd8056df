"""Hooks into an engine, here one of a few lines."""

import asyncio
import importlib
import itertools
from contextlib import asynccontextmanager, contextmanager

import pytest

from samplerkit.engine.wiring import Hook, Wiring

SOURCE = """
class Core:
    def add(self, request, priority=0, *, later=None):
        return request, priority, later

    async def check(self, request):
        return request
"""
NUMBERS = itertools.count()


@contextmanager
def doubling(call):
    call["request"] *= 2
    yield
    call.result = "not for the caller"


@asynccontextmanager
async def noting(call):
    yield
    call.instance.checked = call.result


@pytest.fixture
def wired(tmp_path, monkeypatch):
    def wired(source, *hooks):
        package = f"toy_engine_{next(NUMBERS)}"
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
        (tmp_path / package / "core.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        wiring = Wiring(package, hooks)
        wiring.attach()
        return wiring, lambda: importlib.import_module(f"{package}.core").Core()

    return wired


ADD = Hook("core", "Core.add", ("request",), ("chains",), doubling)


def test_a_wrapper_passes_on_every_argument_and_the_result(wired):
    wiring, make = wired(SOURCE, ADD, Hook("core", "Core.check", (), ("http",), noting))
    core = make()
    assert [core.add(1, 5, later=7), core.add(request=1)] == [(2, 5, 7), (2, 0, None)]
    assert asyncio.run(core.check(3)) == core.checked == 3
    assert (wiring.fault("chains"), wiring.misfits_in_source()) == (None, [])


@pytest.mark.parametrize(
    ("source", "hook", "reason"),
    [
        (SOURCE.replace("def add", "def put"), ADD, "core has no Core.add"),
        (SOURCE.replace("request", "job"), ADD, "Core.add takes no request"),
        (
            SOURCE,
            Hook("kernel", "Core.add", (), ("chains",), doubling),
            "there is no module kernel",
        ),
    ],
)
def test_a_hook_that_does_not_fit_is_left_out_and_named(wired, source, hook, reason):
    wiring, make = wired(source, hook)
    assert wiring.misfits_in_source() == [(hook, reason)]
    assert wiring.fault("chains").endswith(f"in which {reason}")
    assert wiring.fault("http") is None
    core = make()
    assert (getattr(core, "add", None) or core.put)(1) == (1, 0, None)
