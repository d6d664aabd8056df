"""The same release under its default runner."""

import pytest

from tests.conformance import Conformance
from tests.support import vllm_engine
from tests.vllm import offline
from tests.vllm.scenes import TIGHT


@pytest.fixture(scope="module")
def llm():
    with vllm_engine.on_runner(2, async_scheduling=True, **TIGHT) as llm:
        yield llm


class TestConformance(Conformance):
    @pytest.fixture
    def adapter(self, llm, tokenizer):
        return offline.adapter_of(llm, tokenizer)
