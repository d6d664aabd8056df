"""The keys of DeepSeek-OCR's processor, on a server that has no such processor."""

from tests.support import reference
from tests.vllm.http import complete, refusal, tokens


def test_they_ban_within_a_window_of_the_reply_and_spare_the_whitelist(server, tokenizer):
    # vLLM fills an image's place in the prompt with a run of one special token.
    image = tokenizer.encode("<filename>") * 24
    prompt, (b,) = image + tokenizer.encode(" a b c" * 6), tokenizer.encode(" b")
    sent = {"ngram_size": 2, "window_size": 6, "whitelist_token_ids": [b]}
    meant = {"no_repeat_ngram_size": 2, "no_repeat_ngram_range": 6}
    meant |= {"no_repeat_ngram_exempt_ids": [b], "no_repeat_ngram_ignore_prompt": True}

    def defined(settings):
        return reference.greedy(reference.load_model(), prompt, settings, 8)

    request, expected = {"prompt": prompt, "max_tokens": 8, "ignore_eos": True}, defined(meant)
    assert tokens(server, **request, vllm_xargs=sent) == expected
    assert tokens(server, **request, **sent) == expected
    for change in [
        {"no_repeat_ngram_range": 3},
        {"no_repeat_ngram_exempt_ids": []},
        {"no_repeat_ngram_ignore_prompt": False},
    ]:
        assert defined(meant | change) != expected


def test_a_bad_window_is_refused_only_beside_ngram_size(server):
    assert "window_size" in refusal(
        complete(server, vllm_xargs={"ngram_size": 3, "window_size": -2})
    )
    assert tokens(server, vllm_xargs={"window_size": -2}) == tokens(server)
