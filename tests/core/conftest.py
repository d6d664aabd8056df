import pytest
from hypothesis import is_hypothesis_test

from tests.core.paths import PATHS

MARKS = {"triton": pytest.mark.triton, "gpu": pytest.mark.gpu}


@pytest.fixture(
    scope="session",
    params=[pytest.param(name, marks=[MARKS[k] for k in MARKS if k in name]) for name in PATHS],
)
def run(request):
    """Each way in which the core can compute a step, as a function like `apply`."""
    return PATHS[request.param]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("triton") and is_hypothesis_test(item.obj):
            item.add_marker("interpreted")
