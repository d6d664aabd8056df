"""How a failed request is told, where an error would stop the engine's work for all the others."""

import pytest

from tests.trtllm.test_ranks import every_layout
from tests.trtllm.toys import echo, tokens


class FailsAt:
    """In the request that the client sent, and not in the further sequences of its `n`."""

    def __init__(self, length):
        self.length = length

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        if req_id == 1 and len(token_ids[0]) == self.length:
            raise KeyError("oops")


def fail_beside_another(trtllm, options, length=3, **fields):
    """The failed request's sequences. The other request must end as usual."""
    llm = trtllm.LLM(echo, **options)
    params = trtllm.SamplingParams(max_tokens=4, logits_processor=FailsAt(length), **fields)
    failed = llm.generate_async([1], params)
    assert tokens(llm.generate([2], trtllm.SamplingParams(max_tokens=6))) == [2] * 6
    return [(output.finish_reason, output.token_ids) for output in failed.result().outputs]


@pytest.mark.parametrize(
    ("options", "fields", "fault"),
    [({}, {"n": 2}, KeyError), ({"num_postprocess_workers": 1}, {}, AttributeError)],
)
def test_there_the_engines_own_error_stops_all_results(trtllm, options, fields, fault):
    llm = trtllm.LLM(echo, **options)
    llm.generate_async([1], trtllm.SamplingParams(**fields))
    other = llm.generate_async([2], trtllm.SamplingParams())
    llm.executor._handle_errors("oops", requests=llm.executor.active_requests[:1])
    with pytest.raises(fault):
        other.result()


@every_layout
def test_one_of_several_sequences_ends_as_cancelled(trtllm, patched, caplog, layout):
    assert fail_beside_another(trtllm, layout, n=2) == [("cancelled", [1, 1]), ("length", [1] * 4)]
    assert "Request 1 failed: KeyError: 'oops'" in caplog.text


def test_so_does_a_child(trtllm, patched):
    def fails_in_children(req_id, logits, token_ids, stream_ptr, client_id):
        assert req_id == 1

    params = trtllm.SamplingParams(max_tokens=2, n=3, logits_processor=fails_in_children)
    outputs = trtllm.LLM(echo).generate([1], params).outputs
    assert [output.finish_reason for output in outputs] == ["length", "cancelled", "cancelled"]


@every_layout
def test_with_postprocessing_workers_it_ends_as_cancelled(trtllm, patched, caplog, layout):
    options = layout | {"num_postprocess_workers": 1}
    assert fail_beside_another(trtllm, options) == [("cancelled", [1, 1])]
    assert "Request 1 failed: KeyError: 'oops'" in caplog.text


@pytest.mark.parametrize(("options", "n"), [({}, 2), ({"num_postprocess_workers": 1}, 1)])
def test_no_prompt_logprobs_are_computed_for_a_reply_without_a_token(trtllm, patched, options, n):
    sequences = fail_beside_another(trtllm, options, length=1, n=n, prompt_logprobs=1)
    assert sequences[0] == ("cancelled", [])
