"""`dry_whole_words` with the engine's own tokenizer."""

import torch

from samplerkit import Chain, apply
from samplerkit_exllamav2.generation import _vocabulary
from tests.support.exllamav2 import load_tokenizer


def test_the_same_tokens_are_spared_as_with_the_hugging_face_tokenizer(tokenizer):
    tokens = tokenizer.encode(" Xanthippe wrote\t我喜欢火车, こんにちは and สวัสดี 🦜")
    (anchor,) = tokenizer.encode("q")
    history = [it for token in tokens for it in (anchor, token)] + [anchor]
    request = {"dry_multiplier": 1, "dry_allowed_length": 1, "dry_whole_words": True}
    chains = [Chain(request, it) for it in (_vocabulary(load_tokenizer()), tokenizer)]
    ours, expected = apply(torch.zeros(2, len(tokenizer)), [history] * 2, chains)
    assert ours.equal(expected)
    assert 10 < expected.count_nonzero() < len(set(tokens))
