import pytest

from tests.support import reference


@pytest.fixture(scope="session")
def tiny():
    model = reference.tiny_model()
    model.generation_config.pad_token_id = 0
    return model
