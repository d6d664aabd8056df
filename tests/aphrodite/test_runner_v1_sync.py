import pytest

from tests.aphrodite import offline
from tests.aphrodite.history import History
from tests.conformance.oracle import Oracle


@pytest.fixture(scope="module")
def llm():
    with offline.start(1, async_scheduling=False) as llm:
        yield llm


class TestHistory(History):
    @pytest.fixture
    def oracle(self, llm, tokenizer):
        return Oracle(offline.adapter_of(llm, tokenizer))
