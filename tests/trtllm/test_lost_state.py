"""An engine that loses the patches' state on purpose, between a forward pass and its sampling."""

import copy
import inspect

import pytest

import samplerkit_patches
from tests.trtllm.toys import count_up, echo, tokens

NAMES = ["trtllm.context-logits", "trtllm.processor-calls"]
LOOPS = {"plain": {"disable_overlap_scheduler": True}, "overlap": {}}


def bypass_sample_async(executor):
    original = inspect.unwrap(vars(type(executor))["_sample_async"])
    executor._sample_async = lambda batch, outputs: original(executor, batch, outputs)


def change_batch(executor, change):
    def sample_async(batch, outputs):
        batch = copy.copy(batch)
        change(batch)
        return type(executor)._sample_async(executor, batch, dict(outputs))

    executor._sample_async = sample_async


def reorder_batch(executor):
    def reverse(batch):
        batch.context_requests = batch.context_requests[::-1]

    change_batch(executor, reverse)


def states():
    return [samplerkit_patches.status()[name].state for name in NAMES]


def count(trtllm, llm, length):
    return llm.generate_async(
        [10], trtllm.SamplingParams(max_tokens=length, logits_processor=count_up)
    )


def test_copies_of_the_batch_and_the_outputs_lose_nothing(trtllm, patched):
    llm = trtllm.LLM(echo)
    change_batch(llm.executor, lambda batch: None)
    assert tokens(count(trtllm, llm, 3)) == [11, 12, 13]
    assert states() == ["applied"] * 2


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize("lose", [bypass_sample_async, reorder_batch])
def test_the_request_fails_and_the_engine_gets_its_work_back(trtllm, patched, caplog, loop, lose):
    llm = trtllm.LLM(echo, **loop)
    lose(llm.executor)
    # With one token there is no later step in which to notice.
    missed = count(trtllm, llm, 1)
    plain = llm.generate_async([10], trtllm.SamplingParams(max_tokens=2))
    with pytest.raises(trtllm.llmapi.RequestError, match="without passing its batch"):
        missed.result()
    assert tokens(plain) == [10, 10]
    assert states() == ["withdrawn"] * 2
    assert "The patch trtllm.processor-calls is withdrawn" in caplog.text
    assert tokens(count(trtllm, llm, 1)) == [11]


def test_a_lost_step_with_context_logits_fails_every_request_in_it(trtllm, patched):
    llm = trtllm.LLM(echo)
    reorder_batch(llm.executor)
    outputs = [
        llm.generate_async([1, 2], trtllm.SamplingParams()),
        llm.generate_async([3], trtllm.SamplingParams(return_context_logits=True)),
    ]
    for output in outputs:
        with pytest.raises(trtllm.llmapi.RequestError):
            output.result()
    assert states() == ["withdrawn"] * 2


def test_in_a_pipeline_the_request_goes_on_and_the_log_names_it(trtllm, patched, caplog):
    """Only `_sample_async` could tell the other stages to end it."""
    llm = trtllm.LLM(echo, era="1.3", pipeline_parallel_size=2)
    bypass_sample_async(llm.ranks.executors[-1])
    assert tokens(count(trtllm, llm, 3)) == [10, 11, 12]
    assert "Request 1 failed: PatchError" in caplog.text
    assert states() == ["withdrawn"] * 2


def test_a_step_without_logits_fails_the_requests_that_have_processors(trtllm, patched):
    llm = trtllm.LLM(echo)
    executor = llm.executor

    def sample_async(batch, outputs):
        hidden = {"logits": None, "verified_logits": outputs["logits"]}
        return type(executor)._sample_async(executor, batch, hidden)

    executor._sample_async = sample_async
    with pytest.raises(trtllm.llmapi.RequestError, match="rows of logits, and there are 0"):
        count(trtllm, llm, 1).result()


def test_a_withdrawn_patch_can_be_reverted_and_applied_again(trtllm, patched):
    llm = trtllm.LLM(echo)
    bypass_sample_async(llm.executor)
    with pytest.raises(trtllm.llmapi.RequestError):
        count(trtllm, llm, 1).result()
    samplerkit_patches.apply("trtllm")
    assert states() == ["withdrawn"] * 2
    samplerkit_patches.revert("trtllm")
    samplerkit_patches.apply("trtllm")
    assert tokens(count(trtllm, trtllm.LLM(echo), 3)) == [11, 12, 13]
