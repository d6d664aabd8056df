"""Random lists of banned strings, and replies that come near them."""

from typing import NamedTuple

from samplerkit.text.vocabulary import Vocabulary
from tests.support.tokenizers import SENTENCEPIECE, byte_fallback, mistral

MATCHES = ("start", "word", "anywhere")
KINDS = ("byte-level", "byte fallback", "SentencePiece")
# Letters whose cases differ in length, that fold to several letters, or that have no case; and
# characters that begin with the same bytes, of which some are part of a word.
ALPHABETS = ["ab ", "sSßẞ\u017ft ﬆ", "éÉe-", "kK\u212aa", "鷹鷲a🦜", "σςΣΐι ", "fiﬁﬃİ.", "𐐀𐐨ŉn\0"]
ALPHABETS += ["s'\u2019\"\u201c", "é\u00d7\u0301e1", "\u212aⒶⓐ—k", "한中กa\n"]
WORDS = ["ember", "September", "embers", "a", "test", "testament", "It\u2019s", "it's", "Straße"]
WORDS += ["été", "ÉTÉ", "鷹", "鷹鷲", "中文", "🦜", "한국어", "Привет", "𐐀", "42", "नमस्ते"]
JOINTS = [" ", " ", " ", "", "", "\n", ", ", "-", "—", '"', "\u201c"]


class Case(NamedTuple):
    """Token 0 is special."""

    phrases: list[str]
    match: str
    token_bytes: list[bytes]
    reply: list[int]


def vocabulary_of(token_bytes, special=()):
    texts = [data.decode(errors="replace") for data in token_bytes]
    return Vocabulary(texts, special, lambda _: [], token_bytes.__getitem__)


def real_vocabulary(kind, byte_level):
    if kind == "byte-level":
        return Vocabulary.of(byte_level)
    return Vocabulary.of(byte_fallback() if kind == "byte fallback" else mistral(SENTENCEPIECE))


def random_case(rng, size):
    """A text with a phrase in it, cut at any byte. Its parts are the vocabulary."""
    alphabet = rng.choice(ALPHABETS)

    def word(most):
        return "".join(rng.choices(alphabet, k=rng.randint(1, most)))

    phrases = [word(rng.choice([1, 3, 3, 6, 6, 24])) for _ in range(rng.randint(1, 4))]
    cases = [str.upper, str.lower, str.casefold, str]
    lead = rng.choice(["", word(3), word(3), word(2) + rng.choice(" —é🦜𐐀")])
    said = "".join(rng.choice(cases)(letter) for letter in lead + rng.choice(phrases))
    data, parts, widest = (said + word(1)).encode(), [], rng.choice([1, 3, 6])
    while data:
        parts.append(data[: rng.randint(1, widest)])
        data = data[len(parts[-1]) :]
    token_bytes = list(dict.fromkeys([b"a", b"", *parts]))[:size]
    while len(token_bytes) < size:
        data = word(4).encode()
        start = rng.randrange(len(data))
        stray = b"\x80" if rng.random() < 0.05 else b""
        token_bytes.append(data[start : start + rng.randint(1, 7)] + stray)
    reply = [token_bytes.index(part) + 1 for part in parts if part in token_bytes]
    if rng.random() < 0.3:
        other = rng.choice([0, 2, -1, size + 1, 2**32 + 3, *rng.sample(range(size), 3)])
        reply.insert(rng.randint(0, len(reply)), other)
    return Case(phrases, rng.choice(MATCHES), [b"ab", *token_bytes], reply)


def real_case(rng, vocabulary):
    """Phrases, and the tokens of a text that is made of the same words."""
    parts = [rng.choice(choices) for _ in range(16) for choices in (WORDS, JOINTS)]
    starts = rng.sample(range(len(parts)), 6)
    phrases = ["".join(parts[start : start + rng.choice([1, 1, 2, 3, 5])]) for start in starts]
    return ["ember", *filter(None, phrases)], vocabulary.encode_mid_line("".join(parts))
