"""Model Runner V1 with async scheduling, chunked prefill and a cache that runs out."""

from functools import partial

import pytest
from aphrodite import SamplingParams

from samplerkit.errors import SettingsWarning
from tests.aphrodite import offline
from tests.aphrodite.faults import Faults
from tests.aphrodite.history import History
from tests.conformance import Conformance, Request
from tests.conformance.oracle import Oracle
from tests.vllm.scenes import assert_logprobs_are_the_cores
from tests.vllm_v1 import spy
from tests.vllm_v1.runner_v1 import DRY, RunnerV1


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    with (
        spy.installed("aphrodite", tmp_path_factory.mktemp("site")),
        offline.start(1, async_scheduling=True) as llm,
    ):
        yield llm


@pytest.fixture
def adapter(llm, tokenizer):
    return offline.adapter_of(llm, tokenizer)


@pytest.fixture
def oracle(adapter):
    return Oracle(adapter)


@pytest.fixture
def outputs(llm):
    return partial(offline.outputs, llm)


@pytest.fixture
def package():
    return "aphrodite"


class TestConformance(Conformance):
    pass


class TestRunnerV1(RunnerV1, History, Faults):
    pass


def test_each_of_the_engines_fields_gives_the_defined_result(outputs, oracle, tokenizer):
    chains = [
        {"top_n_sigma": 2, "dynatemp_low": 0.5, "dynatemp_high": 2, "dynatemp_exponent": 0.7},
        {"smoothing_factor": 0.3, "smoothing_curve": 1.5, "typical_p": 0.8},
        {"epsilon_cutoff": 90},
        {"eta_cutoff": 900},
        {"tfs": 0.9, "temperature": 1.5, "temperature_last": True},
        {"top_a": 3},
    ]
    requests = [Request(oracle.story, settings | {"seed": 1}, 1) for settings in chains]
    for request, result in zip(requests, outputs(requests, logprobs=40), strict=True):
        assert_logprobs_are_the_cores(result.outputs[0], request, tokenizer)


def test_breaker_ids_and_the_range_keep_working(oracle):
    loop = oracle.loop
    plain, cured, broken, near = oracle.generate(
        Request(loop, {"temperature": 0}, 2),
        Request(loop, DRY, 2),
        Request(loop, DRY | {"dry_breaker_ids": [loop[-1]]}, 2),
        Request(loop, DRY | {"dry_range": 3}, 2),
    )
    assert plain == broken == near != cured


def test_the_approximation_knobs_have_no_effect_and_say_so(outputs, oracle):
    request = Request(oracle.loop, DRY, 2)
    with pytest.warns(SettingsWarning, match="dry_max_ngram has no effect"):
        (result,) = outputs([request], dry_max_ngram=1)
    tokens = list(result.outputs[0].token_ids)
    assert tokens == oracle.choices(request, tokens)


def test_the_engine_keeps_skew_and_the_callers_object_is_unchanged(llm):
    params = SamplingParams(skew=0.5, dry_multiplier=1, dry_sequence_breakers=["x"], top_k=5)
    before = params.clone()
    prompt = {"type": "token", "prompt_token_ids": [5, 6]}
    request = llm.llm_engine.input_processor.process_inputs("id", prompt, params, ("generate",))
    kept = request.sampling_params
    assert (kept.skew, kept.top_k, kept.dry_multiplier) == (0.5, 5, 0)
    assert params == before
