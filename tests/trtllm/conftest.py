"""Here `tensorrt_llm` is the stand-in, and only while this folder's tests run."""

import importlib
import sys
from pathlib import Path

import pytest

import samplerkit_patches
from samplerkit_patches.environment import VARIABLE, WORKER_VARIABLE
from samplerkit_trtllm.template import apply_patches

STAND_IN = str(Path(__file__).parent / "stand_in")


@pytest.fixture(scope="package", autouse=True)
def trtllm():
    sys.path.insert(0, STAND_IN)
    yield importlib.import_module("tensorrt_llm")
    sys.path.remove(STAND_IN)
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensorrt_llm"]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def _start_unpatched(monkeypatch):
    for variable in (VARIABLE, WORKER_VARIABLE, "SAMPLERKIT_CONFIG"):
        monkeypatch.delenv(variable, raising=False)
    apply_patches.cache_clear()
    yield
    samplerkit_patches.revert()


@pytest.fixture
def patched():
    samplerkit_patches.apply("trtllm")


@pytest.fixture
def unpatched(monkeypatch):
    """Keeps even our own processors from applying the patches."""
    monkeypatch.setenv(VARIABLE, "none")
