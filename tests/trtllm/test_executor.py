"""The patches of the PyTorch backend in the stand-in's loops, with other people's processors."""

import sys
from types import SimpleNamespace

import pytest
import torch

import samplerkit_patches
from tests.trtllm.toys import VOCAB, Watch, count_up, echo, scramble, tokens


def test_the_overlap_scheduler_hides_the_newest_token_until_patched(trtllm):
    params = trtllm.SamplingParams(max_tokens=4, logits_processor=count_up)
    assert tokens(trtllm.LLM(scramble).generate([10], params)) == [11, 11, 12, 12]
    samplerkit_patches.apply("trtllm.processor-calls")
    assert tokens(trtllm.LLM(scramble).generate([10], params)) == [11, 12, 13, 14]


@pytest.mark.parametrize("overlap", [False, True])
def test_a_processor_is_called_once_for_each_token(trtllm, overlap):
    def lengths_seen():
        watch = Watch()
        llm = trtllm.LLM(echo, disable_overlap_scheduler=not overlap, chunk_size=2, pauses={(4, 1)})
        llm.generate([1] * 5, trtllm.SamplingParams(max_tokens=4, logits_processor=watch))
        return [len(history) for (history,) in watch.histories]

    assert lengths_seen() == ([5, 5, 5, 5, 7, 8] if overlap else [5, 5, 5, 6, 8])
    samplerkit_patches.apply("trtllm.processor-calls")
    assert lengths_seen() == [5, 6, 7, 8]


def test_guided_decoding_masks_its_own_row(trtllm):
    def first_token():
        llm = trtllm.LLM(scramble)
        llm.generate_async([1, 2, 3], trtllm.SamplingParams(return_context_logits=True))
        return tokens(llm.generate([4], trtllm.SamplingParams(max_tokens=1, guided_decoding=[30])))

    assert first_token() != [30]
    samplerkit_patches.apply("trtllm.context-logits")
    assert first_token() == [30]


def test_a_beams_hypothesis_is_kept_and_completed(trtllm, patched, monkeypatch):
    """Late releases pass each beam's hypothesis, which differs from its slot."""
    llm, watch = trtllm.LLM(echo, era="1.3"), Watch()

    def call_processors(batch, outputs):
        for request in batch.generation_requests:
            crossed = [request.get_tokens(1), request.get_tokens(0)]
            request.py_logits_post_processors[0](1, outputs["logits"][:, None], crossed, None, None)

    monkeypatch.setattr(
        llm.executor.model_engine, "_execute_logit_post_processors", call_processors
    )
    params = trtllm.SamplingParams(max_tokens=3, n=2, use_beam_search=True, logits_processor=watch)
    one, other = (beam.token_ids for beam in llm.generate([7], params).outputs)
    assert one[0] != other[0]
    assert watch.histories[-1] == [[7, other[0], one[1]], [7, one[0], other[1]]]


def broken(req_id, logits, token_ids, stream_ptr, client_id):
    raise KeyError("oops")


@pytest.mark.parametrize("overlap", [False, True])
def test_an_exception_in_a_processor_fails_only_its_request(trtllm, overlap):
    def start():
        llm = trtllm.LLM(echo, disable_overlap_scheduler=not overlap)
        bad = llm.generate_async([1], trtllm.SamplingParams(logits_processor=broken))
        return bad, llm.generate_async([2], trtllm.SamplingParams(max_tokens=2))

    with pytest.raises(trtllm.llmapi.RequestError, match="oops"):
        start()[1].result()
    samplerkit_patches.apply("trtllm")
    bad, good = start()
    assert tokens(good) == [2, 2]
    with pytest.raises(trtllm.llmapi.RequestError, match="KeyError: 'oops'"):
        bad.result()


def test_release_1_0_cancels_the_request_and_logs_why(trtllm, patched, caplog):
    llm = trtllm.LLM(echo, era="1.0")
    bad = llm.generate_async([1], trtllm.SamplingParams(logits_processor=broken))
    assert tokens(llm.generate([2], trtllm.SamplingParams(max_tokens=2))) == [2, 2]
    assert (bad.result().outputs[0].finish_reason, tokens(bad)) == ("cancelled", [])
    assert "Request 1 failed: KeyError: 'oops'" in caplog.text


def test_context_logits_that_speculation_dropped_fail_the_asker_alone(trtllm, patched):
    drafter = trtllm.llmapi.SpeculativeConfig()
    llm = trtllm.LLM(echo, speculative_config=drafter, disable_overlap_scheduler=True)
    asker = llm.generate_async([1, 2], trtllm.SamplingParams(return_context_logits=True))
    assert tokens(llm.generate([3], trtllm.SamplingParams(max_tokens=2))) == [3, 3]
    with pytest.raises(trtllm.llmapi.RequestError, match="return_context_logits"):
        asker.result()


def test_late_releases_store_context_logits_by_their_own_function(trtllm, patched, monkeypatch):
    stored = []
    storage = SimpleNamespace(store_context_logits=lambda _, rows, offset: stored.append(rows))
    monkeypatch.setitem(sys.modules, "tensorrt_llm._torch.pyexecutor.context_logits_plan", storage)
    params = trtllm.SamplingParams(max_tokens=1, return_context_logits=True)
    assert trtllm.LLM(echo).generate([5, 6], params).context_logits is None
    assert torch.equal(torch.cat(stored), torch.eye(VOCAB)[5:7])


@pytest.mark.parametrize("reason", ["an earlier pipeline stage", "a reward model", "nobody asks"])
def test_other_steps_outputs_are_passed_on_untouched(trtllm, patched, reason):
    llm = trtllm.LLM(echo)
    executor = llm.executor
    executor.dist.is_last_pp_rank = reason != "an earlier pipeline stage"
    executor.sampler.is_generation_model = lambda: reason != "a reward model"
    llm.generate_async([1, 2], trtllm.SamplingParams(return_context_logits=reason != "nobody asks"))
    batch = executor.scheduler.schedule(executor.active_requests)
    assert executor._forward_step(batch) is executor.model_engine.outputs
    assert batch.context_requests[0].py_result.context_logits is None


def test_the_engine_still_sees_that_a_request_has_processors(trtllm, patched):
    llm, seen = trtllm.LLM(echo), []
    request = llm.generate_async(
        [1], trtllm.SamplingParams(max_tokens=1, logits_processor=count_up)
    )
    llm.executor.model_engine.model = lambda ids: (
        seen.append(bool(request.request.py_logits_post_processors)) or echo(ids)
    )
    assert tokens(request) == [2]
    assert set(seen) == {True}
    assert request.request.py_logits_post_processors == [count_up]


def test_an_executor_of_another_shape_is_left_alone(monkeypatch):
    from tensorrt_llm._torch.pyexecutor.py_executor import PyExecutor

    monkeypatch.setattr(PyExecutor, "_sample_async", lambda self, outputs: None)
    before = dict(vars(PyExecutor))
    with pytest.raises(samplerkit_patches.PatchError, match="takes \\(self, outputs\\)"):
        samplerkit_patches.apply("trtllm.context-logits", "trtllm.processor-calls")
    assert dict(vars(PyExecutor)) == before
