"""Results that llama.cpp, transformers and text-generation-webui gave."""

import json
import math

import torch

from tests.core.paths import assert_same, define, run_row
from tests.support.definitions import softmax, tokenizer_facts
from tests.support.environment import CASES


def cases(name):
    lines = (CASES / name).read_text().splitlines()
    assert lines
    return map(json.loads, lines)


def penalised(case, vocab_size):
    logits = torch.zeros(vocab_size)
    for token, penalty in case["penalties"].items():
        logits[int(token)] = -penalty
    return logits


def logits_of(case):
    return [-math.inf if x is None else x for x in case["logits"]]


def test_dry(run):
    for case in cases("dry.jsonl"):
        result = run_row(run, case["settings"], [0] * case["vocab"], case["history"])
        assert_same(result, penalised(case, case["vocab"]))


def test_dry_with_string_breakers(run, tokenizer):
    zeros = [0] * len(tokenizer)
    for case in cases("dry_text.jsonl"):
        result = run_row(run, case["settings"], zeros, case["history"], tokenizer=tokenizer)
        assert_same(result, penalised(case, len(tokenizer)))


def test_chains(run):
    for case in cases("chain.jsonl"):
        result = run_row(run, case["settings"], logits_of(case), case["history"])
        assert_same(result.softmax(0), case["probs"], rtol=1e-4, atol=0)


def test_the_plain_definitions_give_these_results_too(tokenizer):
    for case in cases("dry.jsonl"):
        result = define(case["settings"], [0] * case["vocab"], case["history"])
        assert_same(torch.tensor(result), penalised(case, case["vocab"]))
    for case in cases("dry_text.jsonl"):
        facts = tokenizer_facts(tokenizer, case["settings"]["dry_sequence_breakers"])
        result = define(case["settings"], [0] * len(tokenizer), case["history"], **facts)
        assert_same(torch.tensor(result), penalised(case, len(tokenizer)))
    for case in cases("chain.jsonl"):
        result = define(case["settings"], logits_of(case), case["history"])
        assert_same(torch.tensor(softmax(result)), case["probs"], rtol=1e-4, atol=0)
