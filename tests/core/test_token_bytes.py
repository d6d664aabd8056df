"""A text's tokens add up to its bytes, whatever kind of tokenizer made them."""

import pytest

from samplerkit.text.vocabulary import Vocabulary
from tests.support.tokenizers import SENTENCEPIECE, TEKKEN, byte_fallback, mistral

TEXT = " a Straße\n\tété 鷹鷲 🦜 ΣΊΣΥΦΟΣ \ufffd \xad\x7f"


@pytest.mark.parametrize("kind", ["byte-level", "byte fallback", SENTENCEPIECE, TEKKEN])
def test_the_tokens_add_up_to_the_text(kind, tokenizer):
    if kind != "byte-level":
        tokenizer = byte_fallback() if kind == "byte fallback" else mistral(kind)
    vocabulary = Vocabulary.of(tokenizer)
    tokens = vocabulary.encode_mid_line("a" + TEXT)
    assert any("\ufffd" in vocabulary.texts[token] for token in tokens[:-8])
    assert b"".join(vocabulary.token_bytes[token] for token in tokens) == ("a" + TEXT).encode()


def test_without_pieces_a_token_is_its_text():
    assert Vocabulary(["é", ""], [], lambda _: []).token_bytes == [b"\xc3\xa9", b""]
