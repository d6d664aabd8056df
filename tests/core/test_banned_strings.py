"""`banned_strings` on every path, against its plain definition."""

import json
import math
import pickle
import random

import pytest
import torch

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit.text import phrases as table
from samplerkit.text.vocabulary import Vocabulary
from tests.core.paths import assert_same, run_row
from tests.support.banned_definition import banned_tokens, without
from tests.support.manual import blocks
from tests.support.tokenizers import SENTENCEPIECE, byte_fallback, mistral

# Letters whose cases differ in length, that fold to several letters, or that have no case.
ALPHABETS = ["ab ", "sSßẞ\u017ft ﬆ", "éÉe", "kK\u212aa", "鷹鷲a🦜", "σςΣΐι", "fiﬁﬃİ", "𐐀𐐨ŉn\0"]


def vocabulary_of(token_bytes, special=()):
    texts = [data.decode(errors="replace") for data in token_bytes]
    return Vocabulary(texts, special, lambda _: [], token_bytes.__getitem__)


LETTERS = vocabulary_of([b"</s>", b"a", b"b", b"c", b"ab", b"Bc", b"", b"xAB."], special=[0])


def masked(run, phrases, history, logits=(0,) * 8, settings=(), **keywords):
    request = {"banned_strings": phrases, **dict(settings)}
    result = run_row(run, request, logits, history, tokenizer=LETTERS, **keywords)
    return [token for token, logit in enumerate(result) if logit == -math.inf]


def random_case(rng, size):
    """A text with the phrases in it, cut at any byte. Its parts are the vocabulary."""
    alphabet = rng.choice(ALPHABETS)

    def word(most):
        return "".join(rng.choices(alphabet, k=rng.randint(1, most)))

    phrases = [word(rng.choice([1, 3, 3, 6, 6, 24])) for _ in range(rng.randint(1, 4))]
    cases = [str.upper, str.lower, str.casefold, str]
    said = "".join(rng.choice(cases)(letter) for letter in word(3) + rng.choice(phrases))
    data, parts, widest = (said + word(1)).encode(), [], rng.choice([1, 3, 6])
    while data:
        parts.append(data[: rng.randint(1, widest)])
        data = data[len(parts[-1]) :]
    token_bytes = list(dict.fromkeys([b"a", b"", *parts]))[:size]
    while len(token_bytes) < size:
        data = word(4).encode()
        start = rng.randrange(len(data))
        token_bytes.append(data[start : start + rng.randint(1, 7)])
    history = [token_bytes.index(part) + 1 for part in parts if part in token_bytes]
    del history[max(len(history) - rng.choice([1, 1, 2, 3, 4]), 0) :]
    if rng.random() < 0.3:
        other = rng.choice([0, 2, -1, size + 1, 2**32 + 3, rng.randrange(size)])
        history.insert(rng.randint(0, len(history)), other)
    return phrases, [b"ab", *token_bytes], history, rng.choice([0, 0, 0, 1, 2, 99])


def test_random_texts_in_mixed_batches(run):
    rng, size, acted = random.Random(0), 62, 0
    for _ in range({"host": 150, "triton": 6}.get(run.__name__.replace("apply", "host"), 40)):
        cases = [random_case(rng, size) for _ in range(6)]
        chains = [
            Chain({"banned_strings": phrases}, vocabulary_of(tokens, [0]), prompt, [5])
            for phrases, tokens, _, prompt in cases
        ]
        # One more than the vocabulary, as if padded.
        logits = torch.zeros(len(cases) + 1, size + 2)
        result = run(logits, [*(case[2] for case in cases), [1]], [*chains, Chain({"top_k": 99})])
        assert not result[-1].any()
        for row, (phrases, tokens, history, prompt) in zip(result, cases, strict=False):
            banned = banned_tokens(phrases, tokens, history[prompt:], [0], [5])
            assert row.tolist() == without([0] * len(row), banned), (phrases, tokens, history)
            acted += banned != banned_tokens(phrases, tokens, [], [0], [5])
    assert acted > 10


@pytest.mark.parametrize("kind", ["byte-level", "byte fallback", "SentencePiece"])
def test_real_tokenizers(run, kind, tokenizer):
    if kind != "byte-level":
        tokenizer = byte_fallback() if kind == "byte fallback" else mistral(SENTENCEPIECE)
    vocabulary = Vocabulary.of(tokenizer)
    phrases = ["a testament to", "strasse", "ǆ鷹鷲", "ozone"]
    texts = [" A TESTament To", " Straße", " Ǆ鷹鷲"]
    said = [vocabulary.encode_mid_line(text) for text in texts]
    chains = [Chain({"banned_strings": phrases}, tokenizer)] * len(said)
    result = run(torch.zeros(len(said), len(vocabulary.texts)), [ids[:-1] for ids in said], chains)
    for row, ids in zip(result, said, strict=True):
        assert row[ids[-1]] == -math.inf
    if run is apply:
        special = vocabulary.special_ids.tolist()
        expected = banned_tokens(phrases, vocabulary.token_bytes, said[0][:-1], special)
        assert set(result[0].isinf().nonzero().flatten().tolist()) == expected


@pytest.mark.parametrize(
    ("history", "prompt_length", "expected"),
    [
        ([], 0, [4, 7]),
        ([1], 0, [2, 4, 5, 7]),
        pytest.param([1], 1, [4, 7], id="the prompt is not searched"),
        pytest.param([1, 0], 0, [4, 7], id="a special token ends a match"),
        pytest.param([1, 6], 0, [4, 7], id="so does a token without text"),
        pytest.param([1, 10**9], 0, [4, 7], id="so does an id that is no token"),
        pytest.param([1, 2], 0, [4, 7], id="a phrase that was said bans nothing"),
    ],
)
def test_what_counts_as_text(run, history, prompt_length, expected):
    assert masked(run, ["aB", "</s>"], history, prompt_length=prompt_length) == expected


def test_a_long_phrase_in_single_bytes(run):
    """The Kelvin sign has three bytes, and folds to one."""
    phrase, chosen = "k" * 40 + "é", vocabulary_of([bytes([byte]) for byte in range(256)])
    said = [*("\u212a" * 40 + "É").encode()]
    chains = [Chain({"banned_strings": [phrase]}, chosen)] * 2
    result = run(torch.zeros(2, 256), [said[:-1], said[1:-1]], chains)
    assert result.isinf().nonzero().tolist() == [[0, "É".encode()[1]], [0, "é".encode()[1]]]


def test_several_phrases_begin_in_one_token(run):
    assert masked(run, ["abc", "bb"], [4]) == [2, 3, 5]


def test_an_end_id_is_never_banned(run):
    assert masked(run, ["ab"], [1], end_ids=[2, 7]) == [4, 5]


@pytest.mark.parametrize("dead", [-math.inf, -1e9, torch.finfo().min, math.nan])
def test_a_row_keeps_its_last_live_tokens(run, dead):
    logits = [dead, dead, 1, dead, 2, dead, dead, dead]
    result = run_row(run, {"banned_strings": ["ab"]}, logits, [1], tokenizer=LETTERS)
    assert_same(result[[2, 4]], [1, 2])


@pytest.mark.parametrize("order", [[], ["top_k"], ["top_k", "banned_strings"]])
def test_it_runs_before_every_cut(run, order):
    logits, settings = [0, 0, 9, 5, 0, 0, 0, 0], {"top_k": 1, "order": order}
    assert masked(run, ["ab"], [1], logits, settings) == [0, 1, 2, 4, 5, 6, 7]


@pytest.fixture(scope="module")
def numbers():
    return vocabulary_of([b"%05d" % number for number in range(70_000)])


def test_more_pieces_than_half_a_word_can_number(run, numbers):
    words = numbers.texts
    phrases = ["".join(words[start : start + 50]) for start in range(0, len(words), 50)]
    chain = Chain({"banned_strings": phrases}, numbers)
    assert not chain.tables["banned_strings"][table.PACKED]
    result = run(torch.zeros(1, len(words)), [list(range(69_950, 69_999))], [chain])
    assert result[0].isinf().nonzero().flatten().tolist() == [69_999]


def test_the_loop_guard_still_writes_its_banned_message():
    texts = ["</s>", "<think>", "</think>", "a", "b"]
    vocabulary = Vocabulary(texts, [0], lambda text: [texts.index(letter) for letter in text])
    request = {"loop_guard": True, "loop_tokens": 16, "loop_message": "bb"}
    chain, history = Chain(request | {"banned_strings": ["b", "think"]}, vocabulary, 1, [0]), [1]
    while history[-1] and len(history) < 200:
        history.append(int(apply(torch.tensor([[0.0, 0, 0, 1, 2]]), [history], [chain]).argmax()))
    assert "".join(texts[token] for token in history).replace("a", "") == "<think>bb</think></s>"


def test_a_worker_gets_the_table_and_not_the_phrases():
    chain = Chain({"banned_strings": ["ab", "a secret"]}, LETTERS)
    data = chain.export()
    assert b"secret" not in data["text"]
    copies = [Chain.restore(data), Chain.restore(data).fork(), pickle.loads(pickle.dumps(chain))]
    assert copies[0].tables["banned_strings"] is copies[1].tables["banned_strings"]
    for row in apply(torch.zeros(3, 8), [[1]] * 3, copies):
        assert row.isinf().nonzero().flatten().tolist() == [2, 4, 5, 7]


def test_large_tables_that_differ_in_one_word_are_not_shared(tokenizer):
    (word,) = tokenizer.encode(" word")
    chains = [Chain({"banned_strings": ["word"]}, tokenizer, 0, ends) for ends in ([], [word])]
    restored = [Chain.restore(chain.export()) for chain in chains]
    result = apply(torch.zeros(2, len(tokenizer)), [[], []], restored)
    assert result[:, word].tolist() == [-math.inf, 0]


def test_a_list_is_compiled_once():
    one, other = (Chain({"banned_strings": ["ab"]}, LETTERS, 0, ends) for ends in ([], [0]))
    assert one.tables["banned_strings"] is other.tables["banned_strings"]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (["a", "", "a", " b"], ("a", " b")),
        ('["a", "b"]', ("a", "b")),
        ('"a", "b"', ("a", "b")),
        ("a, b", ("a, b",)),
        ("", ()),
    ],
)
def test_the_forms_of_a_list(sent, expected):
    assert Settings.parse({"banned_strings": sent}).banned_strings == expected


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (["a"] * 10_001, "at most 10000 items"),
        (["a" * 257], "at most 256 characters"),
        (["a" * 256] * 2000, "at most 500000 characters"),
        (["a", 5], "strings"),
        ([["a"]], "strings"),
        (["\ud800"], "Unicode"),
        ({"a": 1}, "a list"),
        ("[a", "a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_list_is_refused_by_name(sent, reason):
    with pytest.raises(SettingsError, match=f"^banned_strings.*{reason}") as caught:
        Settings.parse({"banned_strings": sent})
    assert len(str(caught.value)) < 300


def test_the_manuals_example():
    (example,) = blocks("docs/banned-strings.md", "python")
    exec(example, {})


def test_without_a_tokenizer_it_is_refused():
    with pytest.raises(SettingsError, match="banned_strings needs a tokenizer"):
        Chain({"banned_strings": ["a"]})


def test_a_list_as_text_is_json_of_any_allowed_size_and_never_lines():
    phrases = [f"{number:050}" for number in range(10_000)]
    assert Settings.parse({"banned_strings": json.dumps(phrases)}).banned_strings == tuple(phrases)
    with pytest.raises(SettingsError, match=r"banned_strings.* should be a list"):
        Settings.parse({"banned_strings": "ozone\na testament\n"})
