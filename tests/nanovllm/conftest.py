import pytest

import samplerkit_patches
import tests.support.nanovllm  # noqa: F401  (before anything imports the engine)


@pytest.fixture(autouse=True)
def _stock_engine():
    yield
    samplerkit_patches.revert()
