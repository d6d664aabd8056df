"""What must hold under Model Runner V1 with async scheduling, in vLLM and in its forks."""

import contextlib
import gc
from unittest.mock import patch

import pytest

import samplerkit_patches
from samplerkit import SettingsError
from samplerkit_vllm import runner_v1
from tests.conformance import Request
from tests.support.patching import unpatched_and_patched
from tests.support.vllm_engine import model_runner
from tests.vllm.scenes import (
    assert_logprobs_are_the_cores,
    expecting_preemption,
    long_prompts,
    stateful_requests,
)
from tests.vllm_v1.spy import Spy

GREEDY = {"temperature": 0}
DRY = GREEDY | {"dry_multiplier": 3}


def processor_of(llm):
    loaded = model_runner(llm).input_batch.logitsprocs.all
    return next(each for each in loaded if isinstance(each, runner_v1.Processor))


@contextlib.contextmanager
def swapping_rows(llm):
    """As a GPU's attention back end does, to put decodes before prefills."""
    runner = model_runner(llm)

    def swap(_):
        if (last := runner.input_batch.num_reqs - 1) > 0:
            runner.input_batch.swap_states(0, last)

    with patch.object(runner, "_may_reorder_batch", swap):
        yield


@contextlib.contextmanager
def recording(owner, name, note):
    """Not a mock, which would keep the arguments alive and see them change."""
    notes, original = [], getattr(owner, name)

    def record(*args, **kwargs):
        notes.extend(note(*args))
        return original(*args, **kwargs)

    with patch.object(owner, name, record):
        yield notes


class RunnerV1:
    """Needs the fixtures `package`, `llm`, `oracle` and `outputs(requests, **parameters)`."""

    def test_the_history_is_exact_through_moves_swaps_and_preemption(self, llm, oracle, tokenizer):
        # No request has a penalty, with which the engine would put the real ids in anyway.
        chains = [DRY, DRY | {"dry_range": 20}, GREEDY, DRY | {"no_repeat_ngram_size": 2}, DRY]
        requests = [*map(Request, long_prompts(tokenizer, 5), chains, [12, 11, 12, 4, 6])]

        def histories(_, rows, chains):
            return [row.tolist() for row in rows if row is not None]

        def moves(update):
            return [move[2].name for move in update.moved] if update else []

        with (
            swapping_rows(llm),
            expecting_preemption(llm),
            recording(runner_v1, "apply", histories) as seen,
            recording(processor_of(llm), "update_state", moves) as directions,
        ):
            results = oracle.check_greedy(*requests)
        assert set(directions) == {"SWAP", "UNIDIRECTIONAL"}
        assert set(map(tuple, seen)) == {
            (*request.prompt, *tokens[:length])
            for request, tokens in zip(requests, results, strict=True)
            for length in range(len(tokens))
            if request.settings is not GREEDY
        }

    def test_state_survives_preemption_and_ends_with_the_request(self, llm, outputs, tokenizer):
        requests = stateful_requests(tokenizer)
        with expecting_preemption(llm):
            results = outputs(requests, logprobs=40)
        for request, result in zip(requests, results, strict=True):
            assert_logprobs_are_the_cores(result.outputs[0], request, tokenizer)
        outputs([Request([5, 6], GREEDY, 3)])
        gc.collect()
        assert not processor_of(llm)._chains

    def test_the_order_of_the_steps_is_the_chains(self, outputs, oracle, tokenizer):
        """This runner's penalties come after a processor, and must still come before DRY."""
        penalties = {"repetition_penalty": 1.6, "presence_penalty": 0.5, "seed": 1}
        cuts = {"top_k": 30, "top_p": 0.85, "min_p": 0.03, "temperature": 1.5}
        dry = {"dry_multiplier": 1, "dry_base": 1.1}
        chains = [
            penalties | dry,
            penalties | dry | cuts,
            penalties | dry | {"order": ["dry", "penalties"]},
            penalties | cuts | {"xtc_probability": 0.6, "xtc_threshold": 0.02},
        ]
        requests = [Request(oracle.loop, settings, 3) for settings in chains]
        for request, result in zip(requests, outputs(requests, logprobs=40), strict=True):
            assert_logprobs_are_the_cores(result.outputs[0], request, tokenizer)

    def test_each_child_of_n_has_its_own_history_and_seed(self, outputs, oracle, tokenizer):
        settings = {"dry_multiplier": 3, "xtc_probability": 0.5, "xtc_threshold": 0.01, "seed": 5}
        request = Request(oracle.loop, settings, 4)
        (result,) = outputs([request], n=3, logprobs=20)
        assert len(result.outputs) == 3
        for child in result.outputs:
            assert_logprobs_are_the_cores(child, request, tokenizer, seed_offset=child.index)

    def test_a_prompt_of_embeddings_has_no_tokens_to_penalise(self, oracle):
        settings = DRY | {"dry_allowed_length": 1, "repetition_penalty": 3}
        oracle.check_greedy(Request(oracle.loop, settings, 6, embedded=range(len(oracle.loop))))

    def test_someone_elses_processor_gets_the_real_ids(self, package, llm, outputs, oracle):
        spy = next(p for p in model_runner(llm).input_batch.logitsprocs.all if isinstance(p, Spy))
        request = Request(oracle.story, GREEDY | {"spy": 1}, 4)

        def observe():
            with patch.object(Spy, "seen", []), patch.object(spy, "_output", None):
                outputs([request])
                return Spy.seen[-1]

        unpatched, patched = unpatched_and_patched(f"{package}.async-history", observe)
        assert unpatched == [-1, -1, -1]
        assert patched == oracle.generate(Request(oracle.story, GREEDY, 3))[0]

    def test_only_requests_that_need_their_ids_wait_for_them(self, llm, outputs, oracle):
        batch = model_runner(llm).input_batch

        def waits(requests, **parameters):
            def note():
                lists = batch.sampling_metadata.output_token_ids
                pending = lists and batch.sampled_token_ids_cpu is not None
                return [[*map(bool, lists)]] if pending else []

            with recording(batch, "update_async_output_token_ids", note) as notes:
                outputs(requests, **parameters)
            return notes

        plain = Request(oracle.story, GREEDY, 3)
        assert waits([plain, plain]) == waits([plain], min_tokens=3) == []
        assert waits([plain, Request(oracle.story, DRY, 3)]) == [[False, True]] * 2
        assert waits([plain]) == []

    def test_without_the_patch_a_chain_is_refused(self, package, oracle):
        samplerkit_patches.revert(f"{package}.async-history")
        with pytest.raises(SettingsError, match=f"dry_multiplier .* {package}.async-history"):
            oracle.generate(Request(oracle.loop, DRY, 1))
