import pytest
from hypothesis import HealthCheck, settings

from tests.support.environment import MODEL, USE_GPU

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "tokenizer" in item.fixturenames:
            item.add_marker("downloads")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not USE_GPU:
        pytest.skip("needs a GPU: set SAMPLERKIT_TEST_GPU=1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"Only tests marked gpu may skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)
