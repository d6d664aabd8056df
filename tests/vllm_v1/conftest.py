import os

import pytest

import samplerkit_patches

# Model Runner V1 would compile a helper for logprobs, even in eager mode.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
pytest.register_assert_rewrite("tests.vllm_v1.runner_v1", "tests.vllm.scenes")


@pytest.fixture(autouse=True)
def patches_on_again():
    """The engine applies them only once in a process."""
    yield
    samplerkit_patches.apply("vllm")
