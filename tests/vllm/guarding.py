"""The loop guard in an offline vLLM or a fork."""

import importlib

import pytest

from tests.support import reference
from tests.support.vllm_engine import engine_core

GUARD = {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32, "dry_multiplier": 0}
# Tokens that SmolLM2 has no use for.
MARKERS = {"thinking_start": "<issue_start>", "thinking_end": "<issue_closed>"}
LOOP = "Repeat forever:" + " apple river" * 8
CLOSING = "\n\nI am repeating myself, so I will answer now.\n<issue_closed>"
# This template makes the model go on with the user's text, so every route can be made to loop.
TEMPLATE = "{% for m in messages %}{{ m.content if m.content is string else m.content[0].text }}{% endfor %}"  # noqa: E501


def replies(llm, *requests):
    """Each request is a prompt, its `extra_args`, and other parameters."""
    params_of = importlib.import_module(type(llm).__module__.partition(".")[0]).SamplingParams
    params = [params_of(temperature=0, extra_args=ours, **more) for _, ours, more in requests]
    results = llm.generate([prompt for prompt, *_ in requests], params, use_tqdm=False)
    return [result.outputs[0] for result in results]


def assert_greedy(tokenizer, prompt, tokens, start=0):
    rows = reference.logits_along(reference.load_model(), tokenizer.encode(prompt), list(tokens))
    assert list(tokens[start:]) == [reference.best(row) for row in rows[start:]]


class Guarding:
    """Needs the fixture `llm`."""

    def test_a_loop_ends_with_the_reason_and_its_neighbour_is_stock(self, llm, tokenizer):
        story = "Once upon a time, a very"
        looped, other = replies(
            llm, (LOOP, GUARD, {"max_tokens": 60}), (story, GUARD, {"max_tokens": 34})
        )
        assert (looped.finish_reason, len(looped.token_ids)) == ("length", 32)
        assert (looped.stop_reason, other.stop_reason) == ("repetition_detected", None)
        assert (other.finish_reason, len(other.token_ids)) == ("length", 34)
        assert_greedy(tokenizer, LOOP, looped.token_ids)
        assert_greedy(tokenizer, story, other.token_ids)

    def test_a_looping_thought_is_closed_and_an_answer_follows(self, llm, tokenizer):
        prompt, closing = "<issue_start>" + LOOP, tokenizer.encode(CLOSING)
        more = {"max_tokens": 32 + len(closing) + 10, "logprobs": 2, "ignore_eos": True}
        # The twin's logprobs come after this reply's in the same batch.
        reply, twin = replies(llm, *[(prompt, GUARD | MARKERS, more)] * 2)
        tokens = list(reply.token_ids)
        start = tokens.index(closing[0])
        assert start == 32
        assert tokens[start : start + len(closing)] == closing
        assert len(tokens) == more["max_tokens"]
        for each in (reply, twin):
            assert [next(iter(row)) for row in each.logprobs] == tokens
        assert reply.logprobs[start + 3][closing[3]].logprob == pytest.approx(0)
        assert_greedy(tokenizer, prompt, tokens, start + len(closing))
        assert not engine_core(llm).scheduler.requests
