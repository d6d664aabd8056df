"""The plugin in a real engine, with async scheduling, chunked prefill and a cache that runs out."""

import contextlib
import copy
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
import vllm
from vllm import SamplingParams
from vllm.platforms import current_platform

from samplerkit import SettingsError
from samplerkit.runtime.batched import history_cache, launches, table_pool
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit_vllm import processor
from samplerkit_vllm.engine import VLLM
from samplerkit_vllm.payload import chain_of
from samplerkit_vllm.scheduler import follow
from tests.conformance import Conformance, Request
from tests.conformance.oracle import Oracle
from tests.support import reference, vllm_engine
from tests.support.manual import run_readme_line
from tests.support.vllm_engine import model_runner
from tests.vllm import offline
from tests.vllm.guarding import GUARD, Guarding
from tests.vllm.rewinding import Rewinding
from tests.vllm.scenes import (
    TIGHT,
    assert_logprobs_are_the_cores,
    expecting_preemption,
    long_prompts,
    stateful_requests,
)
from tests.vllm.thinking import Thinking

DRY = {"temperature": 0, "dry_multiplier": 3}


@pytest.fixture(scope="module")
def llm():
    with vllm_engine.offline(
        async_scheduling=True,
        **TIGHT,
        # Given twice, by the entry point and here. Each step must still run once.
        logits_processors=["samplerkit_vllm.processor:LogitsProcessor"],
    ) as llm:
        assert len(offline.processors(llm)) == 2
        yield llm


@pytest.fixture
def oracle(llm, tokenizer):
    return Oracle(offline.adapter_of(llm, tokenizer))


@pytest.fixture(params=["numba", "triton"])
def kernels(request, llm):
    with offline.on_triton_kernels(llm) if request.param == "triton" else contextlib.nullcontext():
        yield


class TestConformance(Conformance):
    @pytest.fixture
    def adapter(self, llm, tokenizer):
        return offline.adapter_of(llm, tokenizer)


def test_chunked_prefill_preemption_and_slot_reuse(llm, oracle, tokenizer, kernels):
    requests = [
        DRY | {"dry_multiplier": 0.05, "dry_base": 1.1},
        DRY | {"dry_range": 20, "frequency_penalty": 0.4, "penalty_range": 30},
        {"temperature": 0},
        DRY | {"no_repeat_ngram_size": 2},
        DRY | {"dry_sequence_breakers": [" b c"], "dry_allowed_length": 1},
    ]
    prompts = long_prompts(tokenizer, len(requests))
    with expecting_preemption(llm):
        oracle.check_greedy(*map(Request, prompts, requests, [12] * len(requests)))


def test_processed_logprobs_equal_the_cores(llm, oracle, tokenizer, kernels):
    xtc = {"xtc_probability": 0.6, "xtc_threshold": 0.02, "temperature": 0.8, "seed": 1}
    cuts = {"top_k": 30, "top_p": 0.85, "min_p": 0.03, "repetition_penalty": 1.3}
    chains = [
        xtc | cuts,
        xtc | cuts | {"temperature_last": True, "temperature": 1.7},
        xtc | cuts | {"order": ["xtc", "tfs", "min_p", "penalties", "temperature"], "tfs": 0.97},
        # The engine could take all but DRY here, if its min-p did not come before its top-p.
        cuts | {"dry_multiplier": 1, "temperature": 1.5, "seed": 2},
    ]
    requests = [Request(oracle.story, settings, 4) for settings in chains]
    for request, result in zip(requests, offline.outputs(llm, requests, logprobs=40), strict=True):
        assert_logprobs_are_the_cores(result.outputs[0], request, tokenizer)


def test_state_survives_chunked_prefill_and_preemption(llm, tokenizer, kernels):
    requests = stateful_requests(tokenizer)
    with expecting_preemption(llm):
        results = offline.outputs(llm, requests, logprobs=40)
    for request, result in zip(requests, results, strict=True):
        assert_logprobs_are_the_cores(result.outputs[0], request, tokenizer)


def test_each_child_of_n_has_its_own_history_and_seed(llm, oracle, tokenizer):
    settings = {"dry_multiplier": 3, "xtc_probability": 0.5, "xtc_threshold": 0.01, "seed": 5}
    request = Request(oracle.loop, settings, 5)
    (result,) = offline.outputs(llm, [request], n=3, logprobs=20)
    assert len(result.outputs) == 3
    for child in result.outputs:
        assert_logprobs_are_the_cores(child, request, tokenizer, seed_offset=child.index)


def test_greedy_children_get_the_tokens_of_the_definition(llm, oracle):
    # The engine refuses n > 1 at temperature 0.
    request = Request(oracle.loop, {"dry_multiplier": 3, "top_k": 1}, 6)
    for child in offline.outputs(llm, [request], n=2)[0].outputs:
        assert list(child.token_ids) == oracle.choices(request, list(child.token_ids))


def test_unseeded_children_toss_their_own_coins_and_leave_the_engines_seed_unset(llm, oracle):
    processor = offline.processors(llm)[0]
    with patch.object(processor, "add_request", wraps=processor.add_request) as add:
        offline.outputs(llm, [Request(oracle.story, {"xtc_probability": 0.5}, 1)], n=3)
    assert [call.args[1].seed for call in add.call_args_list] == [None] * 3
    chains = [processor._slots.chains[call.args[0]] for call in add.call_args_list]
    assert len({chain.key for chain in chains}) == len({chain.id for chain in chains}) == 3


def test_embeddings_are_no_run_of_token_zero(llm, oracle, kernels):
    """In this tokenizer id 0 is special, which would hide the fault. So admit without one."""
    front_end = llm.llm_engine.input_processor.samplerkit
    settings = {"dry_multiplier": 5, "repetition_penalty": 3}
    whole = Request(oracle.loop, settings, 1, (0, 100), embedded=range(len(oracle.loop)))
    with patch.object(front_end, "vocabulary", None):
        (result,) = offline.outputs(llm, [whole], logprobs=2)
    (row,) = reference.logits_along(reference.load_model(), oracle.loop, [0])
    untouched = torch.tensor([row[0], row[100]]).log_softmax(0).tolist()
    reported = [result.outputs[0].logprobs[0][token].logprob for token in (0, 100)]
    assert reported == pytest.approx(untouched, abs=2e-3)


def test_histories_and_tables_that_the_gpu_has_no_room_for_are_read_from_the_host(llm, oracle):
    with (
        patch.object(history_cache, "CACHE_BYTES", 16),
        patch.object(table_pool, "POOL_BYTES", 64),
        offline.on_triton_kernels(llm),
    ):
        oracle.check_greedy(Request(oracle.loop, DRY, 3))
        pool = offline.processors(llm)[0]._slots._pool
    assert pool.spilled is not pool.resident


def test_the_engines_profiling_sees_the_scratch(llm):
    runner = model_runner(llm)
    hidden = torch.zeros(2, runner.model_config.get_hidden_size())
    with (
        offline.on_triton_kernels(llm, is_profiled=processor._IS_PROFILED),
        # On a CPU the engine leaves out the pass that calls the processors.
        patch.object(type(current_platform), "is_cpu", lambda _: False),
        torch.inference_mode(),
        patch.object(DeviceSlots, "_bytes", autospec=True) as allocate,
    ):
        runner._dummy_sampler_run(hidden)
    assert [call.args[1] for call in allocate.call_args_list] == [launches.SCRATCH_BYTES]


@pytest.mark.parametrize("is_last", [False, True])
def test_only_the_last_rank_of_a_pipeline_makes_slots(llm, is_last):
    runner = model_runner(llm)
    with (
        patch("vllm.distributed.get_pp_group", lambda: SimpleNamespace(is_last_rank=is_last)),
        patch.object(processor, "_served", set()),
    ):
        built = processor.LogitsProcessor(runner.vllm_config, runner.req_states)
    assert (built._slots is not None) == is_last


def test_the_readmes_line(llm):
    processor = offline.processors(llm)[0]
    with patch.object(processor, "add_request", wraps=processor.add_request) as add:
        (result,) = run_readme_line("vLLM", llm=llm, vllm=vllm, prompt="Once")
    assert result.finished
    assert chain_of(add.call_args.args[1]).settings.dry_multiplier == 0.8


def admitted(llm, params):
    processor = llm.llm_engine.input_processor
    prompt = {"type": "token", "prompt_token_ids": [5, 6]}
    return processor.process_inputs("id", prompt, params, ("generate",)).sampling_params


def test_the_engine_keeps_what_it_can_and_the_callers_object_is_unchanged(llm):
    own = {"temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.2}
    kept = admitted(llm, SamplingParams(**own, extra_args={"dry_multiplier": 1}))
    assert {name: getattr(kept, name) for name in own} == own

    params = SamplingParams(**own, extra_args={"xtc_probability": 1, "other_plugin": [1]})
    before = copy.deepcopy(params)
    taken = admitted(llm, params)
    assert (taken.temperature, taken.top_p, taken.repetition_penalty) == (1, 1, 1.2)
    assert taken.extra_args["other_plugin"] == [1]
    assert params == before


@pytest.mark.parametrize("extra_args", [None, {"dry_multiplier": 0, "dry_base": 0}, {"dry_run": 1}])
def test_a_request_that_asks_for_nothing_takes_the_stock_path(llm, extra_args):
    params = admitted(llm, SamplingParams(top_p=0.9, min_p=0.1, extra_args=extra_args))
    assert (params.top_p, params.min_p) == (0.9, 0.1)
    assert offline.processors(llm)[0].add_request(0, params) is False


@pytest.mark.parametrize(
    ("extra_args", "message"),
    [
        ({"dry_allowed_lenght": 2}, "nearest is 'dry_allowed_length'"),
        ({"dry_multiplier": 1, "seed": 2**63}, "seed should be at most"),
        ({"samplerkit_ticket": {}}, "reserved"),
    ],
)
def test_refusals(llm, extra_args, message):
    with pytest.raises(SettingsError, match=message):
        admitted(llm, SamplingParams(extra_args=extra_args))


class TestRewinding(Rewinding):
    def test_state_and_penalties_forget_what_is_taken_back_also_under_preemption(
        self, llm, tokenizer, kernels
    ):
        counting = {"frequency_penalty": 0.5, "presence_penalty": 0.5}
        plain = [
            replace(it, settings=it.settings | counting) for it in stateful_requests(tokenizer)
        ]
        said = offline.generate(llm, plain)
        bans = [
            {"banned_strings": [tokenizer.decode(it[4:9])], "banned_strings_match": "anywhere"}
            for it in said
        ]
        requests = [
            replace(it, settings=it.settings | ban) for it, ban in zip(plain, bans, strict=True)
        ]
        results = offline.outputs(llm, requests, logprobs=40)
        for request, tokens, result in zip(plain, said, results, strict=True):
            (reply,) = result.outputs
            at = next(at for at, token in enumerate(tokens) if reply.token_ids[at] != token)
            assert at <= 4
            assert_logprobs_are_the_cores(reply, request, tokenizer, banned=[(at, tokens[at])])


class TestThinking(Thinking):
    def test_the_gpus_path_knows_the_parts_too(self, llm, tokenizer):
        with offline.on_triton_kernels(llm):
            self.test_each_token_is_drawn_with_the_settings_of_its_part(llm, tokenizer)
            self.test_a_thought_that_would_end_the_reply_ends_only_itself(llm, tokenizer)


class TestLoopGuard(Guarding):
    pass


def test_a_guarded_request_stays_on_the_stock_path(llm):
    own = {"temperature": 0.7, "top_p": 0.9, "min_p": 0.1}
    params = admitted(llm, SamplingParams(**own, extra_args={"loop_guard": True}))
    assert {name: getattr(params, name) for name in own} == own
    assert offline.processors(llm)[0].add_request(0, params) is False


def test_the_guard_outlasts_preemption(llm):
    # One token is all that these may say, and four of them do not fit the cache.
    fields = {"allowed_token_ids": [70], "max_tokens": 40, "extra_args": GUARD}
    # The guard would allow for prompts that repeat themselves.
    prompts = [{"prompt_token_ids": [*range(1000 * at, 1000 * at + 55 + at)]} for at in range(1, 5)]
    with expecting_preemption(llm):
        results = llm.generate(prompts, SamplingParams(**fields), use_tqdm=False)
    ends = {(it.outputs[0].finish_reason, len(it.outputs[0].token_ids)) for it in results}
    assert ends == {("length", 32)}


def test_with_streaming_input_each_turn_gets_a_new_guard(llm):
    from vllm.v1.request import Request as EngineRequest
    from vllm.v1.request import StreamingUpdate

    params = admitted(llm, SamplingParams(max_tokens=99, extra_args=GUARD))
    scheduler = vllm_engine.engine_core(llm).scheduler
    session = EngineRequest("session", [5, 6], params, None, resumable=True)
    scheduler.add_request(session)

    def turn(tokens):
        follow(VLLM, scheduler, session)
        kept, _ = scheduler._update_request_with_output(session, tokens, is_stale=True)
        session.num_computed_tokens, session.status = session.num_tokens - 1, status
        scheduler.samplerkit.busy.clear()
        assert scheduler._update_request_as_session(
            session, StreamingUpdate.from_request(following)
        )
        return len(kept)

    status, following = session.status, EngineRequest("session", [7], params, None, resumable=True)
    try:
        # By the third turn the first one's loop is in the prompt, and the guard allows for that.
        assert [turn([70] * 60), turn([*range(100, 160)]), turn([71] * 90)] == [32, 60, 64]
    finally:
        scheduler.finish_requests("session", type(status).FINISHED_ABORTED)


def test_a_sessions_second_turn_has_all_of_the_first_in_its_prompt(llm):
    from vllm.v1.request import Request as EngineRequest

    core, processor = vllm_engine.engine_core(llm), offline.processors(llm)[0]
    params = admitted(llm, SamplingParams(max_tokens=3, ignore_eos=True, extra_args=DRY))
    lengths = []
    for prompt in ([5, 6], [7, 8, 9, 10]):
        core.scheduler.add_request(EngineRequest("turns", prompt, params, None, resumable=True))
        with patch.object(processor, "add_request", wraps=processor.add_request) as add:
            for _ in range(8):
                core.step_fn()
        lengths.append(processor._slots.chains[add.call_args.args[0]].prompt_length)
    session = core.scheduler.requests["turns"]
    core.scheduler.finish_requests("turns", type(session.status).FINISHED_ABORTED)
    # The engine drops a turn's last token, which the model has not read.
    assert lengths == [2, 2 + 2 + 4]
    assert session.num_output_tokens == 3
