"""`vllm serve` under Model Runner V1, whose worker is in another process."""

import pytest

from tests.support import reference
from tests.vllm.http import LOOP, chat, complete, refusal, tokens

DRY = {"dry_multiplier": 0.8, "repetition_penalty": 1.05}


def test_top_level_fields_and_xargs(server, tokenizer):
    model, prompt = reference.load_model(), tokenizer.encode(LOOP)
    expected = reference.greedy(model, prompt, DRY, 5, tokenizer)
    assert tokens(server, **DRY) == tokens(server, vllm_xargs=DRY) == expected != tokens(server)


def test_a_token_that_was_generated_counts(server):
    generated = tokens(server, no_repeat_ngram_size=1, ignore_prompt=True, max_tokens=8)
    assert len(set(generated)) == len(generated) > len(set(tokens(server, max_tokens=8)))


def test_a_front_ends_bans(server):
    best = tokens(server)[0]
    assert best not in tokens(server, custom_token_bans=str(best))


@pytest.mark.parametrize("send", [complete, chat])
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_value_is_a_400_that_names_it(server, send, stream):
    assert "dry_multiplier" in refusal(send(server, dry_multiplier=-1, stream=stream))
    assert "dry_base" in refusal(send(server, vllm_xargs=DRY | {"dry_base": "x"}, stream=stream))
