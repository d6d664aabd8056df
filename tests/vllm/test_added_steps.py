"""Other packages' steps, installed beside a server that has no flag for them."""

import math
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import reference
from tests.vllm.http import LOOP, choice_of, complete, refusal, tokens

STORY = "Once upon a time, a very"


def test_p_less_keeps_the_tokens_that_reach_the_sum_of_p_squared(server, tokenizer):
    (logits,) = reference.logits_along(reference.load_model(), tokenizer.encode(STORY), [0])
    best = max(logits)
    weights = [math.exp(logit - best) for logit in logits]
    total = sum(weights)
    threshold = sum(weight**2 for weight in weights) / total
    kept = {token for token, weight in enumerate(weights) if weight >= threshold}

    def drawn(**fields):
        body = {"prompt": STORY, "temperature": 1, "max_tokens": 1, "n": 24, "seed": 0}
        response = complete(server, return_token_ids=True, **body, **fields)
        return {choice["token_ids"][0] for choice in response.json()["choices"]}

    assert len(drawn(p_less=True)) > 1
    assert drawn(p_less=True) == drawn(vllm_xargs={"p_less": 1}) <= kept
    assert not drawn() <= kept
    assert "p_less" in refusal(complete(server, p_less="perhaps"))


def test_a_history_step_without_a_kernel(server):
    only = {"allowed_token_ids": [70, 71], "max_tokens": 4}
    assert tokens(server, no_echo=100, **only) in ([70, 71, 70, 71], [71, 70, 71, 70])


def test_a_step_that_raises_at_admission_is_refused_by_name(server):
    assert "the step fails_at raised ZeroDivisionError" in refusal(complete(server, fails_at=1))


@pytest.mark.parametrize("stream", [False, True])
def test_one_that_raises_later_ends_only_its_request(server, tokenizer, stream):
    long = {"max_tokens": 8, "ignore_eos": True}
    with ThreadPoolExecutor(1) as pool:
        neighbour = pool.submit(tokens, server, fails_at=1000, **long)
        failed = complete(server, fails_at=len(tokenizer.encode(LOOP)) + 2, stream=stream, **long)
    assert '"error"' in failed.text
    assert failed.status_code == (200 if stream else 500)
    assert neighbour.result() == tokens(server, **long)
    assert choice_of(complete(server))["finish_reason"] == "length"
    assert httpx.get(f"{server}/health").status_code == 200
