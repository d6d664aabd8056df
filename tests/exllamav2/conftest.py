import pytest

import samplerkit_patches


@pytest.fixture(autouse=True)
def _stock_engine():
    yield
    samplerkit_patches.revert()
