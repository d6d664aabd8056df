import os

import pytest

from tests.vllm_v1.fixtures import patches_on_again, server, starting_server  # noqa: F401

# Model Runner V1 would compile a helper for logprobs, even in eager mode.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
pytest.register_assert_rewrite("tests.vllm_v1.runner_v1", "tests.vllm.scenes")


@pytest.fixture(scope="session")
def engine_name():
    return "vllm"


@pytest.fixture(scope="session")
def server_program():
    return None  # `vllm` itself.
