import sys

import pytest

from tests.support import aphrodite_cpu  # noqa: F401
from tests.vllm_v1.fixtures import patches_on_again, server, starting_server  # noqa: F401

pytest.register_assert_rewrite(
    "tests.vllm_v1.runner_v1",
    "tests.vllm.scenes",
    "tests.aphrodite.faults",
    "tests.aphrodite.history",
)


@pytest.fixture(scope="session")
def engine_name():
    return "aphrodite"


@pytest.fixture(scope="session")
def server_program():
    return [sys.executable, "-m", "tests.support.aphrodite_cpu"]
