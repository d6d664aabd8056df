import sys

import pytest

import samplerkit_patches
from tests.support import (
    aphrodite_cpu,  # noqa: F401
    vllm_engine,
)

pytest.register_assert_rewrite(
    "tests.vllm_v1.runner_v1",
    "tests.vllm.scenes",
    "tests.aphrodite.faults",
    "tests.aphrodite.history",
)


@pytest.fixture(autouse=True)
def patches_on_again():
    """The engine applies them only once in a process."""
    yield
    samplerkit_patches.apply("aphrodite")


@pytest.fixture(scope="session", autouse=True)
def starting_server(request):
    """It starts on another core while the offline tests run."""
    if not any("server" in item.fixturenames for item in request.session.items):
        yield None
        return
    variables = {"APHRODITE_USE_V2_MODEL_RUNNER": "0", "APHRODITE_ENABLE_V1_MULTIPROCESSING": "1"}
    program = [sys.executable, "-m", "tests.support.aphrodite_cpu"]
    options = {"async_scheduling": True, "max_num_batched_tokens": 64}
    with vllm_engine.launch(variables, program, **options) as ready:
        yield ready


@pytest.fixture(scope="session")
def server(starting_server):
    return starting_server()
