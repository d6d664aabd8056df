"""Splitting the steps between an engine and the chain must not change the result."""

import pytest
import torch
from hypothesis import given, settings

from samplerkit import Settings
from samplerkit.engine.native import NEUTRAL, Native, split
from tests.core.paths import assert_same, define
from tests.core.strategies import STATELESS, generators, random_case, random_settings

NATIVE = Native(("penalties",), ("temperature", "min_p", "top_k", "top_p"), {"temperature": (0, 2)})
SHARED = [choices for choices in STATELESS if choices.keys() & NEUTRAL.keys()]


@settings(max_examples=300)
@given(generators)
def test_engine_and_chain_together_give_the_definition(rng):
    case = random_case(rng, random_settings(rng, SHARED * 3 + STATELESS) | {"dry_multiplier": 0.1})
    parts = split(Settings.parse(case.settings), NATIVE)
    penalties = {name: value for name, value in parts.engine.items() if "penalty" in name}
    cuts = {name: parts.engine[name] for name in NATIVE.after} | {"order": NATIVE.after}
    logits = case.logits
    for part in (penalties, parts.chain.model_dump(), cuts):
        logits = define(part, logits, case.history)
    assert parts.engine["temperature"] <= 2
    assert_same(torch.tensor(logits), define(case.settings, case.logits, case.history))


@pytest.mark.parametrize(
    ("ours", "kept"),
    [
        ({"dry_multiplier": 1}, ["repetition_penalty", "temperature", "top_k", "min_p"]),
        ({"dry_multiplier": 1, "top_p": 0.5}, ["repetition_penalty", "min_p"]),
        ({"xtc_probability": 1}, ["repetition_penalty"]),
        ({"temperature_last": True}, ["repetition_penalty", "temperature"]),
        ({"penalty_range": 9}, ["temperature", "top_k", "min_p"]),
        ({"temperature": 3}, ["repetition_penalty", "top_k", "min_p"]),
        ({"xtc_probability": 1, "temperature": 0}, ["repetition_penalty", "temperature"]),
    ],
)
def test_the_engine_keeps_what_it_can(ours, kept):
    shared = {"repetition_penalty": 1.1, "temperature": 0.7, "top_k": 5, "min_p": 0.1}
    engine = split(Settings.parse(shared | ours), NATIVE).engine
    assert [name for name in NEUTRAL if engine[name] != NEUTRAL[name]] == kept


def test_a_request_for_nothing_that_the_engine_lacks_needs_no_chain():
    parts = split(Settings(top_p=0.9, min_p=0.1, dry_base=2), NATIVE)
    assert (parts.chain, parts.engine) == (None, NEUTRAL | {"top_p": 0.9, "min_p": 0.1})
