"""Model Runner V2, which has none of the engine's own samplers and no logits processors."""

from importlib.metadata import distribution
from unittest.mock import patch

import pytest

from samplerkit import SettingsError
from samplerkit_vllm.aphrodite import runners
from tests.aphrodite import offline
from tests.conformance import Conformance, Request
from tests.conformance.oracle import Oracle
from tests.support.patching import unpatched_and_patched
from tests.support.vllm_engine import model_runner
from tests.vllm.guarding import Guarding
from tests.vllm.rewinding import Rewinding
from tests.vllm.scenes import on_triton_kernels
from tests.vllm_v1.runner_v1 import DRY, GREEDY


@pytest.fixture(scope="module")
def llm():
    with offline.start(2, async_scheduling=True, enable_prompt_embeds=False) as llm:
        yield llm


@pytest.fixture
def oracle(llm, tokenizer):
    return Oracle(offline.adapter_of(llm, tokenizer))


def test_the_rules_that_depend_on_where_the_chain_is_called(oracle):
    """The rest is the same code as in vLLM. In 0.23 this runner takes no embeddings."""
    suite = Conformance()
    suite.test_a_cut_chooses_among_the_tokens_that_the_engine_allows(oracle)
    suite.test_the_newest_token_counts(oracle)
    suite.test_each_row_of_a_mixed_batch_gets_its_own_result(oracle)
    suite.test_a_penalty_is_applied_exactly_once(oracle, "penalties")
    suite.test_the_engine_does_not_repeat_the_chains_temperature(oracle)
    suite.test_a_plain_request_after_a_tuned_one_gets_the_stock_tokens(oracle)


def test_the_gpus_path_in_tritons_interpreter(llm, oracle):
    runner = model_runner(llm)
    hook = runner.sampler.samplerkit_hook
    with on_triton_kernels(runner, runner.aphrodite_config, hook, "slots"):
        oracle.check_greedy(Request(oracle.loop, DRY, 3), Request(oracle.loop, GREEDY, 2))


def test_the_engines_own_fields_are_ignored_until_patched(oracle):
    request = Request(oracle.loop, DRY, 2)
    ignored, cured = unpatched_and_patched(
        "aphrodite.samplers", lambda: oracle.generate(request)[0]
    )
    assert ignored == oracle.choices(Request(oracle.loop, GREEDY, 2), ignored)
    assert cured == oracle.choices(request, cured)


def test_what_cannot_work_here_is_refused_with_the_variable_that_selects_v1(oracle):
    with pytest.raises(SettingsError, match=r"skew .* APHRODITE_USE_V2_MODEL_RUNNER=0"):
        oracle.generate(Request(oracle.loop, {"skew": 1}, 1))
    with (
        patch.object(runners, "fits_runner_v2", lambda: False),
        pytest.raises(SettingsError, match=r"dry_multiplier .* APHRODITE_USE_V2_MODEL_RUNNER=0"),
    ):
        oracle.generate(Request(oracle.loop, DRY, 1))


def test_installing_is_no_reason_to_fall_back_to_v1(llm):
    assert llm.llm_engine.aphrodite_config._get_v2_model_runner_unsupported_features() == []
    assert "aphrodite.logits_processors" not in distribution("samplerkit").entry_points.groups


class TestLoopGuard(Guarding):
    pass


class TestRewinding(Rewinding):
    pass
