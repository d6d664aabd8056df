"""For the conftests of vLLM and its forks, which define `engine_name` and `server_program`."""

import pytest

import samplerkit_patches
from tests.support import vllm_engine


@pytest.fixture(autouse=True)
def patches_on_again(engine_name):
    """The engine applies them only once in a process."""
    yield
    samplerkit_patches.apply(engine_name)


@pytest.fixture(scope="session", autouse=True)
def starting_server(request, engine_name, server_program):
    """Under Model Runner V1. It starts on another core while the offline tests run."""
    if not any("server" in item.fixturenames for item in request.session.items):
        yield None
        return
    name = engine_name.upper()
    variables = {f"{name}_USE_V2_MODEL_RUNNER": "0", f"{name}_ENABLE_V1_MULTIPROCESSING": "1"}
    options = {"async_scheduling": True, "max_num_batched_tokens": 64}
    options |= {"enable_auto_tool_choice": True, "tool_call_parser": "hermes"}
    with vllm_engine.launch(variables, server_program, **options) as ready:
        yield ready


@pytest.fixture(scope="session")
def server(starting_server):
    return starting_server()
