import pytest

import samplerkit_patches
from tests.support import aphrodite_cpu  # noqa: F401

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
