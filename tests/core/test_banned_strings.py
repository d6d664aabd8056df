"""`banned_strings` on every path, against its plain definition."""

import codecs
import itertools
import json
import math
import pickle
import random
import unicodedata

import pytest
import torch

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit.text import cache
from samplerkit.text import phrases as table
from samplerkit.text.vocabulary import Vocabulary
from tests.core.paths import assert_same, run_row
from tests.support.banned_cases import (
    KINDS,
    MATCHES,
    random_case,
    real_case,
    real_vocabulary,
    vocabulary_of,
)
from tests.support.banned_definition import banned_tokens, is_in_word, without
from tests.support.manual import blocks

LETTERS = vocabulary_of([b"</s>", b"a", b"b", b"c", b"ab", b"Bc", b"", b"xAB."], special=[0])


EVERY, NOT_WORD, ANYWHERE = MATCHES, ("start", "anywhere"), ("anywhere",)
WORDS = [
    ("ember", "An| ember", EVERY),
    ("ember", "An\n|Ember", EVERY),
    ("ember", "An em|bers", NOT_WORD),
    ("ember", "Sept|ember", ANYWHERE),
    ("ember", "In| September", ANYWHERE),
    ("ember", "_em|ber_", EVERY),
    ("ember", "half-|ember's", EVERY),
    ("ember", "2|ember", ANYWHERE),
    ("ember", "|ember2", NOT_WORD),
    ("ember", "é|ember", ANYWHERE),
    ("ember", "e\u0301|ember", ANYWHERE),
    ("ember", "❤\ufe0f|ember", EVERY),
    ("ember", "中|ember中", EVERY),
    ("ember", "한|ember", ANYWHERE),
    ("cafe", "|cafe\u0301", NOT_WORD),
    ("中文", "a中|文a", EVERY),
    ("42", "14|2", ANYWHERE),
    (" ember", "An |ember.", EVERY),
    (" ember", "A\n|ember", ()),
    ("well,", "well|,then", EVERY),
    ("'s", "it|\u2019s", EVERY),
    ("\u201cit\u2019s", "\"it|'s", EVERY),
    ('"no"', "\u201eno|\u201c", EVERY),
    ("'no'", '"no|"', ()),
]


def request(phrases, match="start"):
    return {"banned_strings": phrases, "banned_strings_match": match}


def decode_whole(data):
    """Without a last character that is unfinished."""
    return codecs.utf_8_decode(data, "surrogateescape")[0]


def masked(run, phrases, history, logits=(0,) * 8, settings=(), **keywords):
    fields = request(phrases, "anywhere") | dict(settings)
    result = run_row(run, fields, logits, history, tokenizer=LETTERS, **keywords)
    return [token for token, logit in enumerate(result) if logit == -math.inf]


def tokens_masked(row):
    return set(row.isinf().nonzero().flatten().tolist())


def test_random_texts_in_mixed_batches(run):
    rng, size, acted = random.Random(0), 62, 0
    for _ in range({"host": 150, "triton": 6}.get(run.__name__.replace("apply", "host"), 40)):
        cases = [random_case(rng, size) for _ in range(6)]
        histories = [it.reply[: -rng.choice([1, 1, 2, 3, 4])] for it in cases]
        prompts = [rng.choice([0, 0, 0, 1, 2, 99]) for _ in cases]
        chains = [
            Chain(request(it.phrases, it.match), vocabulary_of(it.token_bytes, [0]), prompt, [5])
            for it, prompt in zip(cases, prompts, strict=True)
        ]
        # One more than the vocabulary, as if padded.
        logits = torch.zeros(len(cases) + 1, size + 2)
        result = run(logits, [*histories, [1]], [*chains, Chain({"top_k": 99})])
        assert not result[-1].any()
        for row, case, history, prompt in zip(result, cases, histories, prompts, strict=False):
            banned, at_first = (
                banned_tokens(case.phrases, case.token_bytes, reply, [0], [5], case.match)
                for reply in (history[prompt:], [])
            )
            assert row.tolist() == without([0] * len(row), banned), (case, history, prompt)
            acted += banned != at_first
    assert acted > 10


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("kind", KINDS)
def test_real_tokenizers(run, kind, match, tokenizer):
    vocabulary = real_vocabulary(kind, tokenizer)
    phrases = ["a testament to", "strasse", "ǆ鷹鷲", "ozone", "it's"]
    texts = [" A TESTament To", " Straße", " Ǆ鷹鷲", "🦜ozone", "\nIt\u2019s"]
    said = [vocabulary.encode_mid_line(text) for text in texts]
    chains = [Chain(request(phrases, match), vocabulary)] * len(said)
    result = run(torch.zeros(len(said), len(vocabulary.texts)), [ids[:-1] for ids in said], chains)
    for row, ids in zip(result, said, strict=True):
        assert row[ids[-1]] == -math.inf


@pytest.mark.parametrize("kind", KINDS)
def test_random_texts_in_real_tokens(run, kind, tokenizer):
    """Of the tokens that are neither said nor masked, a sample is checked."""
    vocabulary, rng, acted = real_vocabulary(kind, tokenizer), random.Random(0), 0
    size, special = len(vocabulary.texts), vocabulary.special_ids.tolist()
    for match in MATCHES * (4 if run is apply else 1):
        phrases, reply = real_case(rng, vocabulary)
        ends = rng.sample(range(len(reply)), 3 if run.__name__ == "triton" else 12)
        chains = [Chain(request(phrases, match), vocabulary)] * len(ends)
        result = run(torch.zeros(len(ends), size), [reply[:end] for end in ends], chains)
        for row, end in zip(result, ends, strict=True):
            found = tokens_masked(row)
            checked = {
                *reply,
                *rng.sample(range(size), 150),
                *rng.sample([*found] * 99, len(found))[:99],
            }
            expected = banned_tokens(
                phrases, vocabulary.token_bytes, reply[:end], special, (), match, among=checked
            )
            assert found & checked == expected, (phrases, match, reply[:end])
            acted += len(expected)
    assert acted > 10


@pytest.mark.parametrize("match", MATCHES)
def test_every_token_of_a_real_vocabulary(match, tokenizer):
    vocabulary, phrases = Vocabulary.of(tokenizer), ["ember", "a test", "s", "中", "'s", '"a']
    chain, special = Chain(request(phrases, match), tokenizer), vocabulary.special_ids.tolist()
    for history in (tokenizer.encode(" A"), tokenizer.encode(" 鷹")[:-1]):
        (row,) = apply(torch.zeros(1, len(tokenizer)), [history], [chain])
        expected = banned_tokens(phrases, vocabulary.token_bytes, history, special, (), match)
        assert tokens_masked(row) == expected


def test_words(run):
    """The text is cut at the bar. Before it comes a byte at a time, and after it one token."""
    chains, histories, expected = [], [], []
    for phrase, text, banning in WORDS:
        before, after = (part.encode() for part in text.split("|"))
        vocabulary = vocabulary_of([*(bytes([byte]) for byte in range(256)), after])
        chains += [Chain(request([phrase], match), vocabulary) for match in MATCHES]
        histories += [[*before]] * len(MATCHES)
        expected += [(text, match) for match in MATCHES if match in banning]
    is_masked = run(torch.zeros(len(chains), 257), histories, chains)[:, 256].isinf()
    cases = [(text, match) for _, text, _ in WORDS for match in MATCHES]
    assert [*itertools.compress(cases, is_masked)] == expected


def test_every_split_character_is_part_of_a_word_or_not():
    """At both sides of each change, for the characters that Python knows by name."""
    single_bytes = vocabulary_of([bytes([byte]) for byte in range(256)])
    named = [it for it in map(chr, range(0x80, 0x110000)) if unicodedata.name(it, "")]
    pairs = itertools.pairwise(named)
    edges = [it for pair in pairs if is_in_word(pair[0]) != is_in_word(pair[1]) for it in pair]
    chains = [Chain(request(["q"]), single_bytes)] * len(edges)
    result = apply(torch.zeros(len(edges), 256), [[*it.encode()] for it in edges], chains)
    is_masked = result[:, ord("q")].isinf().tolist()
    assert [
        it for it, is_start in zip(edges, is_masked, strict=True) if is_start == is_in_word(it)
    ] == []


@pytest.mark.parametrize("before", [[], [1, 0], [1, 6], [1, -1], [1, 10**9]])
def test_a_word_starts_with_the_reply_and_after_what_has_no_text(run, before):
    start = {"banned_strings_match": "start"}
    assert masked(run, ["ab"], [1, *before], settings=start, prompt_length=1) == [4]
    assert masked(run, ["ab"], [*before, 1], settings=start) == [2, 5]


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
    chains = [Chain(request([phrase]), chosen)] * 2
    result = run(torch.zeros(2, 256), [said[:-1], said[1:-1]], chains)
    assert result.isinf().nonzero().tolist() == [[0, "É".encode()[1]], [0, "é".encode()[1]]]


def test_several_phrases_begin_in_one_token(run):
    assert masked(run, ["abc", "bb"], [4]) == [2, 3, 5]


def test_an_end_id_is_never_banned(run):
    assert masked(run, ["ab"], [1], end_ids=[2, 7]) == [4, 5]


@pytest.mark.parametrize("dead", [-math.inf, -1e9, torch.finfo().min, math.nan])
def test_a_row_keeps_its_last_live_tokens(run, dead):
    logits = [dead, dead, 1, dead, 2, dead, dead, dead]
    result = run_row(run, request(["ab"], "anywhere"), logits, [1], tokenizer=LETTERS)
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
    guard = {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32, "loop_message": "bb"}
    chain, history = Chain(guard | request(["b", "think"], "anywhere"), vocabulary, 1, [0]), [1]
    while history[-1] and len(history) < 200:
        history.append(int(apply(torch.tensor([[0.0, 0, 0, 1, 2]]), [history], [chain]).argmax()))
    assert "".join(texts[token] for token in history).replace("a", "") == "<think>bb</think></s>"


def test_a_worker_gets_the_table_and_not_the_phrases():
    chain = Chain(request(["ab", "a secret"], "anywhere"), LETTERS)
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


def test_long_lists_are_told_apart_by_any_phrase_and_by_the_match():
    phrases = [f"phrase {number}" for number in range(100)]
    for place in (0, 1, 50, 99):
        for phrase, match, expected in [
            ("ab", "start", [4]),
            ("ab", "anywhere", [4, 7]),
            ("c", "start", [3]),
        ]:
            changed = [*phrases[:place], phrase, *phrases[place + 1 :]]
            assert masked(apply, changed, [], settings={"banned_strings_match": match}) == expected
    one, other = (Chain(json.loads(json.dumps(request(phrases))), LETTERS) for _ in range(2))
    assert one.tables["banned_strings"] is other.tables["banned_strings"]


def test_a_list_that_is_kept_for_comparison_counts_towards_the_caches_bytes():
    cache.tables.clear()
    phrases = tuple(f"{number:0250}" for number in range(1000))
    assert not table.is_compiled(LETTERS, phrases, "start")
    assert cache.tables.currsize > 250_000


def test_an_unknown_match_is_refused_by_name():
    with pytest.raises(SettingsError, match=r"^banned_strings_match .*'word' or 'anywhere'"):
        Settings.parse(request(["a"], "end"))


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
