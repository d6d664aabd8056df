import pytest

from tests.core.paths import PATHS


@pytest.fixture(
    scope="session",
    params=[pytest.param(name, marks=[pytest.mark.gpu] * ("gpu" in name)) for name in PATHS],
)
def run(request):
    """Each way in which the core can compute a step, as a function like `apply`."""
    return PATHS[request.param]
