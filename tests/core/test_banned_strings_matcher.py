"""The matcher that tells an engine when to rewind, against its plain definition."""

import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from samplerkit.text.matcher import PhraseMatcher, has_matcher_tables, matcher_tables
from tests.support.banned_cases import (
    KINDS,
    MATCHES,
    random_case,
    real_case,
    real_vocabulary,
    vocabulary_of,
)
from tests.support.banned_definition import followed

TEXTS = ["</s>", " a", " test", "ament", " to", " ", "ember", "s", ".", "Sept", ". A"]
WORDS = vocabulary_of([text.encode() for text in TEXTS], special=[0])
BYTES = vocabulary_of([bytes([byte]) for byte in range(256)])


def matcher_of(vocabulary, phrases, match="start"):
    return PhraseMatcher(*matcher_tables(vocabulary, tuple(phrases), match))


def verdict(matcher):
    return matcher.begun, matcher.matched, matcher.matched_at_end()


def count_matches(rng, vocabulary, phrases, match, tokens):
    """Reads the tokens with detours that are taken back, and checks the verdict after each."""
    matcher, reply, count = matcher_of(vocabulary, phrases, match), [], 0
    special = vocabulary.special_ids.tolist()

    def read(token):
        matcher.read(token)
        reply.append(token)
        expected = followed(phrases, vocabulary.token_bytes, reply, special, match)
        assert verdict(matcher) == expected, (phrases, match, reply)

    for length, token in enumerate(tokens):
        if rng.random() < 0.2:
            before = verdict(matcher)
            for other in rng.choices(tokens, k=rng.randint(0, 3)):
                read(other)
            matcher.rewind(length)
            del reply[length:]
            assert matcher.matched == 0
            assert verdict(matcher) == before or before[1]
        read(token)
        count += matcher.matched > 0
    return count


def test_random_texts():
    rng, count = random.Random(0), 0
    for _ in range(600):
        phrases, match, token_bytes, reply = random_case(rng, 40)
        tokens = reply + rng.choices(range(41), k=4)
        count += count_matches(rng, vocabulary_of(token_bytes, [0]), phrases, match, tokens)
    assert count > 300


@pytest.mark.parametrize("match", MATCHES)
def test_many_phrases_that_overlap(match):
    """They make far more states than have a step for every byte."""
    rng = random.Random(0)
    for alphabet in ("ab", "aab ", "aaaaaé."):
        phrases = ["".join(rng.choices(alphabet, k=rng.randint(7, 16))) for _ in range(150)]
        text = "".join(
            phrase[: rng.randint(5, 16)] + rng.choice(["", " "]) for phrase in phrases[:7]
        )
        assert count_matches(rng, BYTES, phrases, match, [*f"{text} {phrases[9]} ".encode()])


@pytest.mark.parametrize("kind", KINDS)
def test_real_tokenizers(kind, tokenizer):
    rng, vocabulary, count = random.Random(0), real_vocabulary(kind, tokenizer), 0
    for match in MATCHES * 3:
        phrases, reply = real_case(rng, vocabulary)
        count += count_matches(rng, vocabulary, phrases, match, reply)
    assert count > 20


@pytest.mark.parametrize(
    ("phrases", "match", "texts", "expected"),
    [
        (["a testament to"], "start", [" a", " test", "ament"], (3, 0, 0)),
        (["a testament to"], "start", [" a", " test", "ament", " to"], (4, 4, 4)),
        (["a testament to"], "start", [" a", " test", "."], (0, 0, 0)),
        (["a testament to"], "start", [" a", " test", ". A"], (1, 0, 0)),
        (["testament", "a testament"], "start", [" a", " test", "ament"], (3, 3, 3)),
        (["ember"], "start", [" "], (0, 0, 0)),
        (["ember"], "start", [" ", "ember"], (1, 1, 1)),
        ([" ember"], "start", [" ", "ember"], (2, 2, 2)),
        (["ember"], "start", ["Sept", "ember"], (0, 0, 0)),
        (["ember"], "start", ["Sept", "</s>", "ember"], (1, 1, 1)),
        (["ember"], "anywhere", ["Sept", "ember"], (1, 1, 1)),
        (["ember"], "word", ["ember"], (1, 0, 1)),
        (["ember"], "word", ["ember", "s"], (0, 0, 0)),
        (["ember"], "word", ["ember", "."], (2, 2, 2)),
        (["ember"], "word", ["ember", "</s>"], (2, 2, 2)),
        (["ember."], "word", ["ember", "."], (2, 2, 2)),
        (["</s>"], "anywhere", ["</s>"], (0, 0, 0)),
        ([], "start", [" a"], (0, 0, 0)),
    ],
)
def test_how_far_back(phrases, match, texts, expected):
    matcher = matcher_of(WORDS, phrases, match)
    for text in texts:
        matcher.read(TEXTS.index(text))
    assert verdict(matcher) == expected


@pytest.mark.parametrize(("phrase", "expected"), [("a", (2, 2, 2)), ("a b", (0, 0, 0))])
def test_a_skipped_token_ends_a_word_and_a_begun_match(phrase, expected):
    matcher = matcher_of(BYTES, [phrase], "word")
    matcher.read(ord("a"))
    matcher.skip()
    assert verdict(matcher) == expected


def test_the_longest_phrase_in_single_bytes():
    phrase = "ΐ." * 128
    matcher, data = matcher_of(BYTES, [phrase]), phrase.upper().encode()
    for byte in b"x " + data:
        matcher.read(byte)
    assert matcher.matched == len(data)


@pytest.mark.parametrize("length", [-1, 1])
def test_it_cannot_rewind_to_where_it_has_not_been(length):
    with pytest.raises(ValueError, match="cannot rewind"):
        matcher_of(BYTES, ["a"]).rewind(length)


def test_the_tables_are_shared_and_a_matcher_copies_none():
    phrases = tuple(f"phrase {number}" for number in range(10_000))
    assert not has_matcher_tables(phrases, "word")
    tables = matcher_tables(BYTES, phrases, "word")
    assert has_matcher_tables(phrases, "word")
    assert matcher_tables(BYTES, ("other",), "start")[0] is tables[0]
    assert matcher_tables(BYTES, tuple(map(str, phrases)), "word")[1] is tables[1]

    received = [np.frombuffer(table.tobytes(), np.int32) for table in tables]
    tracemalloc.start()
    matcher = PhraseMatcher(*received)
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most_bytes < 10_000
    for byte in b"Phrase 9999.":
        matcher.read(byte)
    assert matcher.matched == 12


def test_it_needs_neither_numba_nor_torch():
    code = "import sys, samplerkit.text.matcher; assert not {'numba', 'torch'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
