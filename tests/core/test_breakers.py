"""Breakers and protected tokens, which follow from the tokenizer."""

import random

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from samplerkit import Chain, SettingsError, apply
from samplerkit.runtime.trace import dry_matches, trace
from samplerkit.text.vocabulary import Vocabulary
from tests.core.paths import assert_same, define, run_row
from tests.support.definitions import tokenizer_facts

DRY = {"dry_multiplier": 1, "dry_base": 2, "dry_allowed_length": 1}


def penalty(tokenizer, text, breakers, run=apply):
    """On the last token of `text`, when all of it has been said once and is being said again."""
    ids = tokenizer.encode(text, add_special_tokens=False)
    request, zeros = DRY | {"dry_sequence_breakers": breakers}, [0] * len(tokenizer)
    return -run_row(run, request, zeros, ids + ids[:-1], tokenizer=tokenizer)[ids[-1]]


def test_random_texts_against_the_definition(run, tokenizer):
    rng = random.Random(0)
    breakers = ["\n", "Anna Karenina", " the end.", "e s"]
    words = [
        " Anna",
        " Karenina",
        "Anna Karenina",
        " the",
        " end",
        ".",
        " she",
        " said",
        "<|im_end|>",
    ]
    facts, zeros = tokenizer_facts(tokenizer, breakers), [0] * len(tokenizer)
    for _ in range(12):
        history = tokenizer.encode("".join(rng.choices(words, k=9)) * 2)
        request = DRY | {"dry_sequence_breakers": breakers, "dry_range": rng.choice([0, 14])}
        result = run_row(run, request, zeros, history, tokenizer=tokenizer)
        assert_same(result, define(request, zeros, history, **facts))


def test_a_name_whose_letters_take_several_tokens_each(run, tokenizer):
    assert penalty(tokenizer, " 鷹鷲 went to bed", ["鷹鷲"], run) == 2
    assert penalty(tokenizer, " 鷹鷲 went to bed", [], run) > 8


def test_a_sentencepiece_tokenizer_keeps_its_spaces():
    pieces = ["<unk>", "▁", "\n", "a", "▁a", "▁An", "na", "n", "▁na", "▁b", "▁c", "▁d", "ba"]
    model = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    model.pre_tokenizer, model.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=model, unk_token="<unk>")
    assert penalty(tokenizer, "a Anna b c d", []) == 16
    assert penalty(tokenizer, "a Anna b c d", ["Anna"]) == 2
    assert penalty(tokenizer, "a Anna b c d", [" b"]) == 1


def test_the_engines_end_ids_are_never_penalised(run):
    assert_same(run_row(run, DRY, [0] * 4, [1, 2, 1, 3, 1], end_ids=[3]), [0, 0, -1, 0])


def test_xtc_spares_a_row_whose_top_holds_a_protected_token(run, tokenizer):
    (newline,), (word,) = tokenizer.encode("\n"), tokenizer.encode(" word")
    for top, masked in [(newline, False), (tokenizer.eos_token_id, False), (word, True)]:
        # The least likely of the likely tokens stays anyway, so its being protected does not count.
        logits = torch.full([len(tokenizer) + 64], -30.0)
        logits[[top, 1]] = torch.tensor([1.0, 0.0])
        result = run_row(run, {"xtc_probability": 1}, logits, tokenizer=tokenizer)
        assert bool(result[top].isinf()) is masked


def test_breaker_strings_need_a_tokenizer_unless_dry_is_off():
    with pytest.raises(SettingsError, match="dry_sequence_breakers needs a tokenizer"):
        Chain(DRY | {"dry_sequence_breakers": ["\n"]})
    assert Chain({"dry_sequence_breakers": ["\n"]}).steps == ()


def test_tables_are_built_once_per_tokenizer(tokenizer):
    assert Vocabulary.of(tokenizer) is Vocabulary.of(tokenizer)
    assert (
        Chain(DRY, tokenizer).tables["dry"] is Chain(DRY | {"dry_base": 3}, tokenizer).tables["dry"]
    )


def test_a_trace_shows_each_step_and_each_match():
    chain, history = Chain(DRY | {"top_k": 2}), [1, 2, 3, 0, 2, 0, 1, 2]
    (_, penalised), (last, cut) = trace(torch.zeros(4), history, chain)
    assert_same(penalised, [-1, 0, 0, -2])
    assert (last, cut.isfinite().tolist()) == ("top_k", [False, True, True, False])
    assert dry_matches(history, chain, 4) == {3: (2, 2), 0: (1, 5)}
