"""Banned strings that rewind, and the thinking controls."""

import pytest
import torch
from exllamav2 import generator as engine

from samplerkit import SettingsError
from samplerkit_exllamav2 import attach
from tests.support.exllamav2 import EngineSettings, encode, make_generator, make_job, run
from tests.vllm.rewinding import LENGTH, STORY, case
from tests.vllm.thinking import OURS, THOUGHT

GREEDY = {"temperature": 0}


def results_of(job):
    generator, results = make_generator(), []
    generator.enqueue(job)
    while generator.num_remaining_jobs():
        results += generator.iterate()
    return results


def test_a_job_gives_the_definitions_reply_and_never_shows_what_is_taken_back(tokenizer):
    bans, expected = case(tokenizer)
    results = results_of(attach(make_job(encode(STORY), LENGTH, return_probs=True), bans | GREEDY))

    def joined(name):
        return torch.cat([result[name] for result in results if name in result], 1)[0].tolist()

    assert joined("token_ids") == expected
    assert len(joined("token_probs")) == results[-1]["new_tokens"] == LENGTH
    text = "".join(result.get("text", "") for result in results)
    assert text == results[-1]["full_completion"] == tokenizer.decode(expected)


def test_a_begun_phrase_is_delivered_at_a_stop_token(tokenizer):
    (plain,) = run(attach(make_job(encode(STORY), 3), GREEDY))
    begun = tokenizer.decode(plain[:2])
    job = make_job(encode(STORY), 9, stop_conditions=plain[2:])
    results = results_of(attach(job, GREEDY | {"banned_strings": [f"{begun} zebra"]}))
    assert "".join(result.get("text", "") for result in results) == begun


def test_once_the_retries_have_run_out_it_masks(tokenizer):
    vowels = {"banned_strings": [*"aeiou"], "banned_strings_match": "anywhere", "seed": 1}
    (tokens,) = run(attach(make_job(encode("My favourite animal is the"), 3), vowels | GREEDY))
    assert len(tokens) == 3
    assert not set(tokenizer.decode(tokens).lower()) & set("aeiou")


def test_answer_tokens_closes_a_thought_in_time(tokenizer):
    prompt, closing = tokenizer.encode(THOUGHT), tokenizer.encode(" Enough.<issue_closed>")
    (tokens,) = run(attach(make_job(prompt, 8), OURS | GREEDY | {"answer_tokens": 3}))
    assert tokens[2:5] == closing


def test_what_a_generator_cannot_do_is_refused():
    streaming = make_generator(engine.ExLlamaV2StreamingGenerator)
    attach(streaming, OURS | {"answer_tokens": 3})
    with pytest.raises(SettingsError, match=r"answer_tokens .* max_tokens is not known"):
        streaming.begin_stream_ex(torch.tensor([[5]]), EngineSettings())
    job = make_job([5], 1, stop_conditions=[2, "."])
    with pytest.raises(SettingsError, match="ensure_answer cannot be used with stop strings"):
        run(attach(job, OURS | {"ensure_answer": True}))
