"""`dry_spares_copies`: DRY leaves a copy of the prompt alone, and still breaks a loop."""

import random
from itertools import chain

import pytest
import torch

from samplerkit import Chain, Settings, apply
from tests.core.paths import assert_same, define
from tests.core.strategies import FOREIGN_IDS, VOCAB

NEWLINE, ASK, ANSWER = 0, 40, 41
SPARING = {"dry_multiplier": 1, "dry_breaker_ids": [NEWLINE], "dry_spares_copies": True}
LINE = [1, 2, 3, 4, 5, 6, 7, NEWLINE]
CODE = [8, 9, NEWLINE, *LINE * 7, 10, 1, 2, 3, 4, NEWLINE]


def first_penalty(settings, prompt, reply):
    """How many tokens of the reply are written before DRY lowers the next one."""
    histories = [prompt + reply[:written] for written in range(len(reply))]
    chains = [Chain(settings, prompt_length=len(prompt))] * len(reply)
    result = apply(torch.zeros(len(reply), VOCAB), histories, chains)
    return next((at for at, token in enumerate(reply) if result[at, token] < 0), None)


def test_a_copy_that_repeats_itself_is_spared_where_ignoring_the_prompt_fails():
    prompt, reply = [ASK, *CODE, ANSWER], [20, 21, *CODE]
    assert first_penalty(SPARING, prompt, reply) is None
    ignoring = SPARING | {"dry_spares_copies": False, "ignore_prompt": True}
    assert first_penalty(ignoring, prompt, reply) == 2 + 3 + len(LINE) + 2


def test_an_edit_may_quote_a_passage_and_then_give_it_changed():
    passage = [*range(1, 39), NEWLINE]
    changed = [*passage[:36], 39, *passage[37:]]
    reply = [42, NEWLINE, *passage, 43, NEWLINE, *changed]
    assert first_penalty(SPARING, [ASK, *passage, ANSWER], reply) is None


@pytest.mark.parametrize("unit", [LINE, LINE[:-1], [*range(1, 39), NEWLINE]])
def test_a_loop_of_what_was_copied_is_penalised_in_its_third_round(unit):
    at = first_penalty(SPARING, [ASK, *unit, ANSWER], unit * 3)
    assert 2 * len(unit) <= at <= 2 * len(unit) + 2


def test_a_replys_own_loop_is_penalised_as_by_plain_dry():
    plain = SPARING | {"dry_spares_copies": False}
    assert first_penalty(SPARING, [ASK, ANSWER], LINE * 2) == len(LINE) + 2
    assert first_penalty(plain, [ASK, ANSWER], LINE * 2) == len(LINE) + 2


def test_a_long_loop_in_the_prompt_may_be_copied_but_not_outdone():
    unit = [1, 2, 3]
    at = first_penalty(SPARING, [ASK, *unit * 50, ANSWER], unit * 60)
    assert 50 * len(unit) <= at <= 53 * len(unit)


def test_going_on_with_a_loop_that_ends_the_prompt_is_no_copy():
    assert first_penalty(SPARING, [1, 2, 3] * 50, [1, 2, 3] * 2) == 3


def random_exchange(rng):
    """A prompt and a reply that are made of the same few pieces, some of them looping."""
    alphabet = [*range(rng.choice([2, 9])), *rng.choice([[], [], FOREIGN_IDS[:1]])]
    pieces = [rng.choices(alphabet, k=rng.choice([1, 3, 8, 40])) for _ in range(2)]
    pieces += [(pieces[0] * 45)[:45], [rng.choice([VOCAB - 1, *FOREIGN_IDS])]]
    prompt, reply = ([*chain(*rng.choices(pieces, [3, 3, 3, 1], k=4))] for _ in range(2))
    return prompt, reply[: rng.randint(0, len(reply))]


def test_random_exchanges_against_the_definition(run):
    rng, differ = random.Random(0), 0
    exchanges = [random_exchange(rng) for _ in range(24)]
    requests = [
        SPARING
        | {"dry_base": 1.3, "dry_allowed_length": rng.choice([1, 2, 3, 33])}
        | rng.choice([{}, {}, {"dry_breaker_ids": []}, {"dry_range": 90}, {"ignore_prompt": True}])
        for _ in exchanges
    ]
    cases = [*zip(requests, exchanges, strict=True)]
    chains = [Chain(request, prompt_length=len(prompt)) for request, (prompt, _) in cases]
    result = run(torch.zeros(len(cases), VOCAB), [[*chain(*it)] for it in exchanges], chains)
    for row, (request, (prompt, reply)) in zip(result, cases, strict=True):
        case = ([0] * VOCAB, prompt + reply)
        expected = define(request, *case, prompt_length=len(prompt))
        assert_same(row, expected)
        plain = request | {"dry_spares_copies": False}
        differ += expected != define(plain, *case, prompt_length=len(prompt))
    assert differ >= 6


def test_across_the_host_kernels_blocks():
    rng = random.Random(0)
    for copied in (3, 31, 32, 60):
        prompt = rng.choices(range(1, 4), k=700)
        reply = rng.choices(range(1, 4), k=200) + prompt[270 - copied : 270]
        history = prompt + reply + rng.choice([reply, reply[-copied - 9 :]])
        result = apply(torch.zeros(1, 5), [history], [Chain(SPARING, prompt_length=700)])
        assert_same(result[0], define(SPARING, [0] * 5, history, prompt_length=700))


def test_chat_has_it_but_not_the_presets_that_fight_repeats_of_earlier_turns():
    names = ("chat", "creative", "no-loops")
    assert [Settings.load(name).dry_spares_copies for name in names] == [True, False, False]
