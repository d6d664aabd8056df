"""DeepSeek-OCR's keys in trtllm-serve, whose requests forbid unknown fields."""

import samplerkit_patches
from tests.trtllm.test_server import LENGTH, PLAIN, PROMPT, post, serve, tokens  # noqa: F401
from tests.trtllm.toys import expected


def test_they_take_effect_and_do_not_reach_the_engine(serve):  # noqa: F811
    samplerkit_patches.apply("trtllm.serve")
    sent = {"ngram_size": 1, "window_size": 4, "whitelist_token_ids": [3]}
    meant = {"no_repeat_ngram_size": 1, "no_repeat_ngram_range": 4, "ignore_prompt": True}
    reply = expected(PROMPT, meant | {"no_repeat_ngram_exempt_ids": [3]}, LENGTH)
    assert tokens(post(serve(), **PLAIN, **sent)) == reply != expected(PROMPT, {}, LENGTH)
