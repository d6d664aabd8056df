"""Model Runner V1 with async scheduling, chunked prefill and a cache that runs out."""

from functools import partial

import pytest

from tests.conformance import Conformance
from tests.conformance.oracle import Oracle
from tests.support import vllm_engine
from tests.vllm import offline
from tests.vllm.guarding import Guarding
from tests.vllm.scenes import TIGHT
from tests.vllm_v1 import spy
from tests.vllm_v1.runner_v1 import RunnerV1


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    with (
        spy.installed("vllm", tmp_path_factory.mktemp("site")),
        vllm_engine.on_runner(1, async_scheduling=True, **TIGHT) as llm,
    ):
        yield llm


@pytest.fixture
def adapter(llm, tokenizer):
    return offline.adapter_of(llm, tokenizer)


class TestConformance(Conformance):
    pass


class TestRunnerV1(RunnerV1):
    @pytest.fixture
    def package(self):
        return "vllm"

    @pytest.fixture
    def oracle(self, adapter):
        return Oracle(adapter)

    @pytest.fixture
    def outputs(self, llm):
        return partial(offline.outputs, llm)


class TestLoopGuard(Guarding):
    pass
