import pytest

from tests.support import vllm_engine


@pytest.fixture(scope="session")
def server():
    with vllm_engine.serve() as url:
        yield url


@pytest.fixture(scope="session")
def stock_server():
    """With only the CPU support loaded. vLLM builds the logits processor all the same."""
    with vllm_engine.serve({"VLLM_PLUGINS": "on_cpu"}) as url:
        yield url
