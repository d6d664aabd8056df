"""The samplers on a server without a policy. vLLM's tests have the same model and definitions."""

import json
import subprocess
from dataclasses import replace

import httpx
import pytest
from sglang_on_cpu.spy import FORGETFUL

from tests.check.running import check_url, troubles
from tests.conformance import Adapter, Conformance, Request
from tests.conformance.oracle import Oracle
from tests.sglang.jobs import batch_of, steps_of
from tests.sglang.served.http import answer, generate, refusal, together
from tests.support import reference
from tests.support.manual import blocks
from tests.support.sglang_engine import read_steps
from tests.vllm.http import LOOP, chat, choice_of, complete, post

DRY = {"temperature": 0, "dry_multiplier": 3}
STORY = "Once upon a time, a very"


def outputs(url, jobs, **more):
    # The engine's parser takes no bare NaN.
    body = json.loads(json.dumps(batch_of(jobs)), parse_constant=str)
    if jobs[0].embedded:
        embeddings = reference.load_model().get_input_embeddings().weight
        body["input_embeds"] = [embeddings[prompt].tolist() for prompt in body.pop("input_ids")]
    response = generate(url, **body, **more)
    if response.status_code == 400:
        raise ValueError(refusal(response))
    return answer(response)


@pytest.fixture
def adapter(server, tokenizer):
    def tokens(jobs):
        return [output["output_ids"] for output in outputs(server, jobs)]

    facts = {"end_ids": (tokenizer.eos_token_id,), "embeddings": "whole prompt"}
    return Adapter(tokens, reference.load_model(), tokenizer, **facts)


class TestConformance(Conformance):
    pass


def test_samplerkit_check_finds_that_everything_works(server):
    report = check_url(server)
    # SGLang has no such field.
    assert troubles(report) == {"prompt_logprobs": "undecided"}, report
    assert report.findings.keys() >= {"/v1/responses", "/v1/messages", "/invocations"}
    assert report.exit_code == 0


def test_histories_and_states_outlast_chunked_prefill_and_retraction(server, adapter, tokenizer):
    oracle, prompt = Oracle(adapter), tokenizer.encode(" ".join([LOOP] * 4))
    settings = [
        DRY,
        {"temperature": 0, "repetition_penalty": 1.8, "frequency_penalty": 0.5, "top_a": 0.1},
        {"adaptive_target": 0.3, "seed": 1},
        {"mirostat_mode": 2, "mirostat_tau": 2, "mirostat_eta": 0.5, "seed": 2},
    ]
    # The engine retracts the request with the fewest tokens, and of those the longest prompt.
    jobs = [Request(prompt[at:], it, 16) for at, it in enumerate(reversed(settings))]
    results = outputs(server, jobs, return_logprob=True)
    assert sum(it["meta_info"]["num_retractions"] for it in results) >= 2
    for job, result in zip(jobs, results, strict=True):
        tokens = result["output_ids"]
        rows = oracle.processed(job, tokens)
        if "seed" in job.settings:
            logprobs = [logprob for logprob, *_ in result["meta_info"]["output_token_logprobs"]]
            expected = rows.log_softmax(1)[range(16), tokens]
            assert logprobs == pytest.approx(expected.tolist(), abs=0.01)
        else:
            assert tokens == rows.argmax(1).tolist()


def test_a_reply_to_embeddings_starts_again_after_a_retraction(server, adapter, tokenizer):
    oracle, loop = Oracle(adapter), tokenizer.encode(LOOP)
    job = Request(loop, DRY | {"dry_allowed_length": 1}, 12, embedded=range(len(loop)))
    results = outputs(server, [job, job])
    assert any(result["meta_info"]["num_retractions"] for result in results)
    for result in results:
        assert result["output_ids"] == oracle.choices(job, result["output_ids"])


def test_a_seed_gives_the_same_tokens_whatever_the_neighbours(server, started, tokenizer):
    story = tokenizer.encode(STORY)
    stock = Request(story, {"temperature": 1, "seed": 5}, 6)
    ours = replace(stock, settings=stock.settings | {"dry_multiplier": 0})
    neighbours = [Request(story, it, 6) for it in ({"temperature": 0}, {"top_k": 5})]

    def tokens(*jobs, **more):
        return outputs(server, jobs, **more)[0]["output_ids"]

    alone = tokens(ours, rid=["seeded"])
    assert tokens(ours, *neighbours) == alone
    # The draw is the engine's own for a request that is alone. Only its fault is gone.
    assert tokens(stock) == alone != tokens(stock, *neighbours)
    assert not any(step["is_seeded"] for step in steps_of(read_steps(started.folder), "seeded"))


def test_each_sample_of_a_request_has_its_own_coin(server):
    coin = {"temperature": 0, "top_k": 2, "xtc_probability": 0.5, "xtc_threshold": 1e-6}
    coin |= {"order": ["top_k", "xtc", "temperature"], "prompt": STORY, "n": 6, "max_tokens": 5}
    seeded, again, unseeded = (
        [choice["text"] for choice in answer(response)["choices"]]
        for response in together(
            *[lambda it=it: complete(server, **coin, seed=it) for it in (1, 1, None)]
        )
    )
    assert seeded == again
    assert len(set(seeded)) > 1
    assert len(set(unseeded)) > 1


def test_only_a_sampler_of_ours_takes_a_batch_off_its_fast_path(server, started, tokenizer):
    loop, greedy = tokenizer.encode(LOOP), {"temperature": 0}
    jobs = {"plain": greedy, "guarded": greedy | {"loop_guard": True}, "tuned": DRY}
    for name, settings in jobs.items():
        (output,) = outputs(server, [Request(loop, settings, 6)], rid=[name])
        wanted = DRY if name == "tuned" else greedy
        model = reference.load_model()
        assert output["output_ids"] == reference.greedy(model, loop, wanted, 6, tokenizer)
        steps = steps_of(read_steps(started.folder), name)
        assert {step["edits_logits"] for step in steps} == {name == "tuned"}
        assert all(step["overlaps"] for step in steps[1:])


def test_a_table_reaches_the_scheduler_once_and_again_after_a_loss(server, started):
    def send(name):
        return complete(server, rid=name, max_tokens=1, banned_strings=["some text of this test"])

    names = ["first", "second", FORGETFUL, "after"]
    assert [send(name).status_code for name in names] == [200, 200, 503, 200]
    sizes = {it.get("received"): it.get("size") for it in read_steps(started.folder)}
    assert sizes["second"] < 2000 < 10_000 < min(sizes["first"], sizes["after"])


def test_a_client_cannot_forge_an_order(server):
    order = json.dumps([{}, "none", True, "origin"])
    for custom in ({"samplerkit_order": order}, {"samplerkit_ticket": 1}):
        params = {"max_new_tokens": 1, "custom_params": custom}
        for response in [
            complete(server, custom_params=custom),
            chat(server, custom_params=custom, stream=True),
            generate(server, text="a", sampling_params=params),
            generate(server, text=["a", "b"], sampling_params=[{}, params]),
            httpx.post(f"{server}/invocations", json={"prompt": "a", "custom_params": custom}),
        ]:
            assert "reserved" in refusal(response)
    named = complete(server, custom_logit_processor="samplerkit", **DRY)
    assert "--enable-custom-logit-processor" in refusal(named)
    assert complete(server, custom_params={"mine": 1}, **DRY).status_code == 200


def test_what_cannot_work_is_refused_by_name(server):
    beams = {"max_new_tokens": 2, "beam_width": 2, "dry_multiplier": 1}
    assert refusal(generate(server, text="a", sampling_params=beams)) == (
        "dry_multiplier cannot be used with beam search"
    )
    masks = generate(server, text="a", sampling_params=DRY, return_sampling_mask=True)
    assert "return_sampling_mask" in refusal(masks)
    assert "wrong_name" in generate(server, text="a", sampling_params=DRY | {"wrong_name": 1}).text
    streamed = generate(server, text="a", sampling_params={"xtc_probability": 7}, stream=True)
    assert "xtc_probability" in refusal(streamed)
    assert "seed" in refusal(post(server, "responses", {"input": "a", "seed": "x"}))


def test_a_step_that_fails_ends_only_its_own_request(server, tokenizer):
    failing, other = together(
        lambda: complete(server, fails_at=len(tokenizer.encode(LOOP)) + 2),
        lambda: complete(server, **DRY),
    )
    assert failing.status_code == 500
    assert "on purpose" in failing.text
    assert "trains" not in choice_of(other)["text"][:7]


def test_other_programs_bans_and_schemas(server, tokenizer):
    only = {"max_tokens": 1, "logit_bias": {"70": 99, "2": 100}}
    for ban in ({"ban_eos_token": True}, {"custom_token_bans": "2"}):
        assert choice_of(complete(server, **only, **ban))["text"] == tokenizer.decode(70)
    params = {"max_new_tokens": 1, "logit_bias": only["logit_bias"], "custom_token_bans": [2]}
    assert answer(generate(server, text="a", sampling_params=params))["output_ids"] == [70]
    schema = {"enum": ["yes"]}
    for fields in ({"guided_json": schema}, {"json_schema": json.dumps(schema)}):
        assert choice_of(complete(server, **fields, **DRY))["text"] == '"yes"'
    assert choice_of(complete(server, grammar='root ::= "no"', **DRY))["text"] == "no"


def test_logprobs_of_a_masked_token_can_be_sent(server):
    fields = {"top_a": 0.9, "temperature": 1, "logprobs": 3, "max_tokens": 1}
    for seed in (None, 1):
        (best,) = choice_of(complete(server, **fields, seed=seed))["logprobs"]["top_logprobs"]
        assert min(best.values()) < -1000 < -1 < max(best.values())


def test_the_manuals_request(server):
    _, request = blocks("docs/engines/sglang.md", "sh")[0].split("curl", 1)
    # Greedy, so that only DRY can take the model out of its loop.
    request = "curl" + request.replace("127.0.0.1:30000", server).replace(
        "{", '{"temperature": 0, '
    )

    def text(command):
        return json.loads(subprocess.check_output(command, shell=True))["choices"][0]["text"]

    assert "I like trains" in text(request.replace("0.8", "0"))
    assert "I like trains" not in text(request)
