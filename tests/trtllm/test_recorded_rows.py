"""The stand-in against rows recorded from the engine's own functions, and then the repair."""

import json

import pytest

import samplerkit_patches
from tests.support.environment import CASES
from tests.trtllm.toys import Watch, echo

ROWS = [json.loads(line) for line in (CASES / "trtllm_rows.jsonl").read_text().splitlines()]
RECORDED = [
    pytest.param(case, era, id=f"{case['name']}-{era}")
    for case in ROWS
    for era in case["unpatched"]
]


def schedule(case, trtllm):
    """Each token's id is its position in the packed stream, so `echo` labels the rows."""
    from tensorrt_llm._torch.pyexecutor.llm_request import LlmRequest, LlmRequestState
    from tensorrt_llm._torch.pyexecutor.scheduler import ScheduledRequests

    batch, position = ScheduledRequests(), 0
    for spec in case["batch"]:
        params = trtllm.SamplingParams(
            logits_processor=Watch() if spec.get("proc") else None,
            return_context_logits=spec.get("ctx_logits", False),
            n=spec.get("beams", 1),
            use_beam_search="beams" in spec,
        )
        count = spec.get("chunk") or spec.get("beams", 1) * (1 + spec.get("draft", 0))
        ids, position = list(range(position, position + count)), position + count
        if spec["kind"] == "ctx":
            request = LlmRequest(spec["name"], ids + [0] * (not spec.get("last", True)), params)
            request.chunk = count
            request.py_orig_prompt_len -= spec.get("folded", 0)
            batch.context_requests.append(request)
        else:
            request = LlmRequest(spec["name"], [0], params)
            request.state = LlmRequestState.GENERATION_IN_PROGRESS
            for slot in request.slots:
                slot.append(ids.pop(0))
            request.py_draft_tokens = ids
            batch.generation_requests.append(request)
    return batch, range(position, position + case["padding_rows"])


def run_step(case, era, trtllm):
    batch, padding = schedule(case, trtllm)
    executor = trtllm.LLM(echo, era=era, padding=padding).executor
    outputs = executor._forward_step(batch)
    seen = {"processor_rows": {}, "context_logits_rows": {}}
    seen["sampled_rows"] = executor._sample_async(batch, outputs).tokens
    for request in batch.all_requests():
        for watch in request.py_logits_post_processors or []:
            if watch.rows:
                seen["processor_rows"][request.py_request_id] = watch.rows
        if (stored := request.py_result.context_logits) is not None:
            seen["context_logits_rows"][request.py_request_id] = stored.argmax(1).tolist()
    return seen, executor.model_engine.outputs["logits"].argmax(1).tolist()


@pytest.mark.parametrize(("case", "era"), RECORDED)
def test_recorded_rows_unpatched_and_correct_rows_patched(case, era, trtllm):
    recorded = dict(case["unpatched"][era])
    model_rows = recorded.pop("model_rows")
    assert run_step(case, era, trtllm) == (recorded, model_rows)
    samplerkit_patches.apply("trtllm.context-logits", "trtllm.processor-calls")
    assert run_step(case, era, trtllm) == (case["correct"], model_rows)
    samplerkit_patches.revert()
    assert run_step(case, era, trtllm) == (recorded, model_rows)


@pytest.mark.parametrize("case", ROWS, ids=lambda case: case["name"])
def test_context_logits_that_the_engine_has_handled_are_left_alone(case, trtllm, patched):
    assert run_step(case, "fixed", trtllm)[0] == case["correct"]


@pytest.mark.parametrize(("case", "era"), RECORDED)
def test_each_patch_does_its_part_alone(case, era, trtllm):
    samplerkit_patches.apply("trtllm.processor-calls")
    assert run_step(case, era, trtllm)[0]["processor_rows"] == case["correct"]["processor_rows"]
    samplerkit_patches.revert()
    samplerkit_patches.apply("trtllm.context-logits")
    seen, _ = run_step(case, era, trtllm)
    if any(spec.get("ctx_logits") for spec in case["batch"]):
        assert seen == case["correct"]
    else:
        assert seen.items() <= case["unpatched"][era].items()
