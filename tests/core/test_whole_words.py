"""`dry_whole_words`: DRY penalises only the tokens that start a word."""

import codecs
import random
from functools import cache

import pytest
import torch

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit.engine import Capabilities, admit, load_policy
from samplerkit.runtime.trace import dry_matches
from samplerkit.text.vocabulary import Vocabulary
from tests.core.paths import assert_same, define, run_row
from tests.support.definitions import starts_word
from tests.support.tokenizers import SENTENCEPIECE, TEKKEN, byte_fallback, mistral

WHOLE = {"dry_multiplier": 1, "dry_allowed_length": 1, "dry_whole_words": True}
TEXTS = [" a", "b", ",", " c:", "\t", "字", "な", "ก", "한", "é", "。", "\u3000", "", " end"]
TEXTS += ["x"] * 30 + [" y", "z:"]
END = TEXTS.index(" end")
WORDS = Vocabulary(TEXTS, [], lambda text: [TEXTS.index(c) for c in text if c in TEXTS])


def penalised(vocabulary, tokens):
    """Those of the tokens that DRY lowers when each has followed the history's last one."""
    anchor = vocabulary.encode_mid_line("a")[-1]
    history = [it for token in tokens for it in (anchor, token)] + [anchor]
    request, zeros = WHOLE | {"dry_sequence_breakers": []}, torch.zeros(len(vocabulary.texts))
    lowered = run_row(apply, request, zeros, history, tokenizer=vocabulary) < 0
    return set(lowered.nonzero().flatten().tolist())


def test_random_histories_against_the_definition(run):
    rng = random.Random(0)
    starts = {token for token, text in enumerate(TEXTS) if starts_word(text)}
    breakers = {token for token, text in enumerate(TEXTS) if ":" in text} | {END}
    requests, histories = [], []
    for _ in range(16):
        alphabet = [0, *rng.sample([*range(14), 44, 45, -1], 4)]
        histories.append([*rng.choices(alphabet, k=40), 0])
        extras = {"dry_breaker_ids": rng.choice([[], [5]]), "dry_range": rng.choice([0, 20])}
        requests.append(WHOLE | extras | {"dry_whole_words": rng.random() < 0.8})
    chains = [Chain(request, WORDS, end_ids=[END]) for request in requests]
    # A worker has no tokenizer.
    chains[::2] = [Chain.restore(chain.export()) for chain in chains[::2]]
    result = run(torch.zeros(len(chains), len(TEXTS)), histories, chains)
    for row, request, history in zip(result, requests, histories, strict=True):
        facts = {"breakers": breakers, "word_starts": starts}
        assert_same(row, define(request, [0] * len(TEXTS), history, **facts))


@pytest.fixture(params=["byte-level", "byte fallback", SENTENCEPIECE, TEKKEN])
def vocabulary(request, tokenizer):
    if request.param != "byte-level":
        tokenizer = byte_fallback() if request.param == "byte fallback" else mistral(request.param)
    return Vocabulary.of(tokenizer)


def test_every_token_that_begins_with_a_whole_character(vocabulary):
    special = set(vocabulary.special_ids.tolist())
    texts = {i: text for i, text in enumerate(vocabulary.texts) if not text.startswith("\ufffd")}
    expected = {token for token, text in texts.items() if starts_word(text)} - special
    assert penalised(vocabulary, texts) == expected


@pytest.mark.parametrize("character", ["鷲", "ゑ", "ฬ", "𠮷", "뷁", "🦜", "ऋ", "ǽ"])
def test_of_a_split_character_only_the_first_token_can_start_a_word(vocabulary, character):
    first, *rest = vocabulary.encode_mid_line(character)
    data = vocabulary.token_bytes[first]
    is_whole = bool(codecs.getincrementaldecoder("utf-8")().decode(data))
    expected = starts_word(character) if is_whole else most_start_words(data)
    assert penalised(vocabulary, [first, *rest]) == ({first} if expected else set())


@cache
def most_start_words(data):
    codes = (code for code in range(0x40000) if not 0xD800 <= code < 0xE000)
    votes = [starts_word(chr(code)) for code in codes if chr(code).encode().startswith(data)]
    return 2 * sum(votes) > len(votes)


def test_a_loop_of_chinese_in_single_bytes_is_penalised_once_for_each_character():
    vocabulary = Vocabulary.of(byte_fallback())
    tokens = vocabulary.encode_mid_line("我喜欢火车" * 3)
    chain, zeros = Chain(WHOLE, vocabulary), torch.zeros(1, len(vocabulary.texts))
    hits = [bool(apply(zeros, [tokens[:at]], [chain])[0, tokens[at]]) for at in range(30, 45)]
    assert hits == [True, False, False] * 5


def test_explain_lists_only_the_matches_that_are_penalised():
    history = [0, 1, 0, 5, 0]
    assert dry_matches(history, Chain(WHOLE, WORDS), len(TEXTS)).keys() == {5}
    plain = Chain(WHOLE | {"dry_whole_words": False}, WORDS)
    assert dry_matches(history, plain, len(TEXTS)).keys() == {1, 5}


def test_requests_share_the_table():
    one, other = (Chain(WHOLE | {"dry_base": base}, WORDS).tables["dry"] for base in (2, 3))
    assert one is other


def test_without_a_tokenizer_it_is_refused_unless_dry_is_off():
    with pytest.raises(SettingsError, match="dry_whole_words needs a tokenizer"):
        Chain(WHOLE)
    with pytest.raises(SettingsError, match="dry_whole_words needs a tokenizer"):
        admit({"dry_whole_words": True}, load_policy("chat"), Capabilities())
    assert not Chain(WHOLE | {"dry_multiplier": 0}).steps


@pytest.mark.parametrize("name", ["chat", "creative", "no-loops"])
def test_two_presets_have_it_and_still_run_without_a_tokenizer(name):
    def lowers_within_a_word(tokenizer):
        plan = admit({}, load_policy(name), Capabilities(tokenizer=tokenizer))
        row = apply(torch.zeros(1, len(TEXTS)), [[0, 1] * 9 + [0]], [plan.start(seed=0)])[0]
        return bool(row[1] < row[2])

    assert lowers_within_a_word(None)
    assert lowers_within_a_word(WORDS) == (name == "no-loops")
    assert Chain(Settings.load(name)).steps
