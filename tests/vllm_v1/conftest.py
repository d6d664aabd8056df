import os

import pytest

import samplerkit_patches
from tests.support import vllm_engine

# Model Runner V1 would compile a helper for logprobs, even in eager mode.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
pytest.register_assert_rewrite("tests.vllm_v1.runner_v1", "tests.vllm.scenes")


@pytest.fixture(autouse=True)
def patches_on_again():
    """The engine applies them only once in a process."""
    yield
    samplerkit_patches.apply("vllm")


@pytest.fixture(scope="session", autouse=True)
def starting_server(request):
    """It starts on another core while the offline tests run."""
    if not any("server" in item.fixturenames for item in request.session.items):
        yield None
        return
    variables = {"VLLM_USE_V2_MODEL_RUNNER": "0"}
    options = {"async_scheduling": True, "max_num_batched_tokens": 64}
    with vllm_engine.launch(variables, **options) as ready:
        yield ready


@pytest.fixture(scope="session")
def server(starting_server):
    return starting_server()
