import os

import pytest

from tests.support import extra_steps, vllm_engine
from tests.support.environment import ROOT


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder in which other packages' steps are installed."""
    folder = extra_steps.install_example(tmp_path_factory.mktemp("site"))
    extra_steps.declare(folder, extra_steps.__name__)
    return folder


@pytest.fixture(scope="session")
def server(site):
    path = f"{site}:{os.environ.get('PYTHONPATH', ROOT)}:{ROOT}"
    with vllm_engine.serve({"PYTHONPATH": path}) as url:
        yield url


@pytest.fixture(scope="session")
def stock_server():
    """With only the CPU support loaded. vLLM builds the logits processor all the same."""
    with vllm_engine.serve({"VLLM_PLUGINS": "on_cpu"}) as url:
        yield url
