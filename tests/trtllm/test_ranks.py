"""Several ranks. The stand-in raises `Hang` where they would wait for each other for ever."""

import pytest
import torch

import samplerkit_patches
from samplerkit_trtllm import LogitsProcessor, sampling_params
from tests.trtllm.toys import count_up, echo, expected, scramble, tokens

PIPELINE = {"pipeline_parallel_size": 2}
ATTENTION_DP = {"tensor_parallel_size": 2, "enable_attention_dp": True}
LAYOUTS = {
    "one rank": {},
    "no overlap": {"disable_overlap_scheduler": True},
    "tensor": {"tensor_parallel_size": 2},
    "pipeline": PIPELINE,
    "three stages": {"pipeline_parallel_size": 3},
    "attention dp": ATTENTION_DP,
    "both": PIPELINE | ATTENTION_DP,
}
DRY = {"dry_multiplier": 3, "dry_allowed_length": 1}

every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
every_era = pytest.mark.parametrize("era", ["1.0", "1.2", "1.3"])


@every_era
def test_a_users_processor_works_in_a_pipeline_with_the_patches_as_without(trtllm, era):
    def generate():
        params = trtllm.SamplingParams(max_tokens=4, logits_processor=count_up)
        return tokens(trtllm.LLM(scramble, era=era, **PIPELINE).generate([10], params))

    assert generate() == [11, 12, 13, 14]
    samplerkit_patches.apply("trtllm")
    assert generate() == [11, 12, 13, 14]


@every_layout
def test_the_chain_works_in_every_layout(trtllm, layout):
    llm, prompts = trtllm.LLM(scramble, era="1.3", **layout), [[0, 1, 2, 0, 1], [3, 3, 3]]
    params = sampling_params(DRY | {"temperature": 0}, llm, max_tokens=8)
    outputs = [llm.generate_async(prompt, params) for prompt in prompts]
    assert [*map(tokens, outputs)] == [expected(prompt, DRY, 8) for prompt in prompts]


def test_context_logits_in_a_pipeline(trtllm):
    asks = {"return_context_logits": True}

    def generate():
        llm = trtllm.LLM(echo, era="1.3", **PIPELINE)
        plain = llm.generate_async([1, 2, 3], trtllm.SamplingParams(max_tokens=1))
        output = llm.generate([4, 5], trtllm.SamplingParams(max_tokens=1, **asks))
        return tokens(plain), tokens(output), output.context_logits.argmax(1).tolist()

    assert generate() == ([1], [3], [2, 3])
    samplerkit_patches.apply("trtllm.context-logits")
    assert generate() == ([3], [5], [4, 5])


def breaks_at_third_token(req_id, logits, token_ids, stream_ptr, client_id):
    if len(token_ids[0]) == 3:
        raise KeyError("oops")


@every_layout
@every_era
@pytest.mark.parametrize("position", [0, 1])
def test_a_request_fails_alone_and_all_ranks_agree(trtllm, patched, caplog, layout, era, position):
    llm = trtllm.LLM(echo, era=era, **layout)
    jobs = [{"logits_processor": count_up}] * 2
    jobs.insert(position, {"logits_processor": breaks_at_third_token})
    outputs = [llm.generate_async([1], trtllm.SamplingParams(max_tokens=6, **job)) for job in jobs]
    bad = outputs.pop(position)
    assert [*map(tokens, outputs)] == [[2, 3, 4, 5, 6, 7]] * 2
    assert bad.finished
    if era == "1.0":
        assert (bad.result().outputs[0].finish_reason, tokens(bad)) == ("cancelled", [1, 1])
    else:
        with pytest.raises(trtllm.llmapi.RequestError, match="KeyError: 'oops'"):
            bad.result()
    assert f"Request {position + 1} failed: KeyError: 'oops'" in caplog.text
    assert not any(executor.active_requests for executor in llm.ranks.executors)


@every_layout
def test_a_refusal_during_chunked_prefill_fails_that_request_alone(trtllm, layout):
    llm = trtllm.LLM(echo, era="1.3", chunk_size=2, **layout)
    beams = trtllm.SamplingParams(logits_processor=LogitsProcessor(DRY), use_beam_search=True, n=2)
    refused = llm.generate_async([1] * 7, beams)
    other = llm.generate([2] * 7, trtllm.SamplingParams(max_tokens=3, return_context_logits=True))
    assert tokens(other) == [2, 2, 2]
    assert torch.equal(other.context_logits, echo([2] * 7))
    with pytest.raises(trtllm.llmapi.RequestError, match="use_beam_search"):
        refused.result()
