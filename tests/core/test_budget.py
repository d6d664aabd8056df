"""The soft thinking budget and `answer_tokens`, through the logits and through a `Watch`."""

import pytest
import torch
from hypothesis import given, settings

from samplerkit import Chain, SettingsError, apply
from samplerkit.engine import Capabilities, Request, Vocabulary, admit
from samplerkit.engine.scheduler import GO_ON, End, Watch, Write
from tests.core.strategies import generators
from tests.support.reply_definition import Family, budget_closes

TEXTS = ["<eos>", "<think>", "</think>", "<tool_call>", "</tool_call>", "\n", ".", *"ab7"]
END, OPEN, CLOSE, CALL, CALLED, LINE, STOP, A, B, DIGIT = range(len(TEXTS))
WORDS = Vocabulary(TEXTS, [END], lambda text: [TEXTS.index(c) for c in text if c in TEXTS])
MESSAGE, CLOSING = {"thinking_message": "ab"}, [A, B, CLOSE]
SCHEDULER = Capabilities(tokenizer=WORDS, runs_guard=True, knows_max_tokens=True)


def texts(ids):
    return [TEXTS[token] for token in ids]


def through_logits(chain, prompt, wanted, most):
    """The reply of a model that would write `wanted`, token by token."""
    history, wanted = list(prompt), iter(wanted)
    while len(history) < len(prompt) + most:
        live = apply(torch.zeros(1, len(TEXTS)), [history], [chain])[0].isfinite().nonzero()
        history.append(int(live[0]) if len(live) == 1 else next(wanted))
    return history[len(prompt) :]


def in_a_scheduler(rules, prompt, wanted, most):
    watch, reply, wanted = Watch(rules, prompt, most), [], iter(wanted)
    while len(reply) < most:
        verdict = watch.look(reply) if len(reply) >= watch.due else GO_ON
        if isinstance(verdict, Write):
            reply[verdict.at :] = verdict.tokens
            watch.written(verdict)
        else:
            reply.append(next(wanted))
    return reply


def by_definition(prompt, wanted, most, budget, answer, family):
    reply, wanted = [], iter(wanted)
    while len(reply) < most:
        closes = budget_closes(texts(prompt), texts(reply), 3, budget, answer, most, family)
        fitting = [it for it in (CLOSING, [CLOSE]) if closes and len(it) < most - len(reply)]
        reply += fitting[0] if fitting else [next(wanted)]
    return reply


@settings(max_examples=60)
@given(generators)
def test_both_adapters_close_where_the_definition_does(rng):
    prompt, most = rng.choice([[OPEN], [A], [OPEN, CLOSE]]), rng.randrange(20, 70)
    budget, answer = rng.choice([(0, 0), (7, 0), (30, 0), (None, 9), (None, 99), (20, 25)])
    wanted = [OPEN, *rng.choices(range(1, 10), [2, 1, 0.5, 2, 1, 3, 20, 20, 5], k=most)]
    reopens = rng.random() < 0.5
    expected = by_definition(prompt, wanted, most, budget, answer, Family(reopens=reopens))

    fields = MESSAGE | {"thinking_token_budget": budget, "answer_tokens": answer}
    engine = {"tokenizer": WORDS, "knows_max_tokens": True}
    engine["parsers"] = ("glm45" if reopens else "qwen3", None)
    chain = admit(fields, {}, Capabilities(**engine)).start(len(prompt), [END], max_tokens=most)
    assert through_logits(chain, prompt, wanted, most) == expected
    # The same chain again, as after a rewind to the start.
    assert through_logits(chain, prompt, wanted, most) == expected
    rules = admit(fields, {}, Capabilities(**engine, runs_guard=True)).watch_rules([END])
    assert in_a_scheduler(rules, prompt, wanted, most) == expected


@pytest.mark.parametrize(
    ("thought", "kept"),
    [
        ([A] * 40, 22),
        ([A] * 19 + [STOP] + [A] * 20, 20),
        ([A] * 20 + [LINE] + [A] * 20, 21),
        ([A] * 18 + [STOP] + [A] * 20, 22),
        ([A] * 18 + [DIGIT, STOP] + [DIGIT] * 20, 22),
    ],
)
def test_it_waits_for_the_end_of_a_sentence_for_a_tenth_more(thought, kept):
    chain = Chain(MESSAGE | {"thinking_token_budget": 20}, WORDS, 1)
    assert through_logits(chain, [OPEN], thought, kept + 3) == thought[:kept] + CLOSING


def test_nothing_is_written_into_a_call():
    wanted = [A, A, CALL, *[B] * 30]
    chain = Chain(
        MESSAGE | {"thinking_token_budget": 5, "answer_tokens": 10}, WORDS, 1, max_tokens=30
    )
    assert through_logits(chain, [OPEN], wanted, 30) == wanted[:30]


@pytest.mark.parametrize(("most", "answer", "left"), [(40, 10, 10), (40, 30, 20), (4, 9, 2)])
def test_the_answer_gets_its_tokens_but_at_most_half(most, answer, left):
    chain = Chain(MESSAGE | {"answer_tokens": answer}, WORDS, 1, max_tokens=most)
    reply = through_logits(chain, [OPEN], [A] * most, most)
    assert len(reply) - reply.index(CLOSE) - 1 == left


def test_the_default_message_is_one_short_sentence(tokenizer):
    markers = {"thinking_start": "<issue_start>", "thinking_end": "<issue_closed>"}
    chain = Chain(markers | {"thinking_token_budget": 0}, tokenizer, 1)
    history = tokenizer.encode("<issue_start>")
    while forced := chain.forced(history):
        history += forced
    assert tokenizer.decode(history).endswith("answer now.\n<issue_closed>")
    assert len(history) - 2 < 24


def test_a_closing_that_a_grammar_masks_is_given_up_and_the_reply_goes_on():
    chain = Chain(MESSAGE | {"thinking_token_budget": 2}, WORDS, 1, [END])
    assert chain.forced([OPEN, B, B]) == (A,)
    assert chain.forced([OPEN, B, B, DIGIT]) is None


def test_a_request_that_stops_at_the_end_marker_is_ended_at_its_budget():
    rules = admit({"thinking_token_budget": 2}, {}, SCHEDULER).watch_rules([END, CLOSE])
    verdict = Watch(rules, [OPEN]).look([A, A])
    assert (type(verdict), verdict.at, verdict.cause) == (End, 2, "thinking_token_budget")


def test_answer_tokens_needs_to_know_the_length():
    with pytest.raises(SettingsError, match="answer_tokens needs the chain's max_tokens"):
        Chain({"answer_tokens": 5}, WORDS)
    with pytest.raises(SettingsError, match="answer_tokens cannot be used where"):
        admit({"answer_tokens": 5}, {}, Capabilities(tokenizer=WORDS))


@pytest.mark.parametrize(
    ("defaults", "mode", "engines", "is_ours"),
    [
        ({}, None, 9, False),
        ({"loop_guard": True}, None, None, True),
        ({"min_p": 0.1}, None, None, True),
        ({"loop_guard": True}, "a mode", 9, False),
    ],
)
def test_the_budget_is_ours_beside_any_setting_of_ours(defaults, mode, engines, is_ours):
    body = {"thinking_token_budget": 9}
    engine = Capabilities(tokenizer=WORDS, runs_guard=True, budgets=[*body], no_writing=mode)
    plan = admit(body, defaults, engine, Request.of(body))
    rules = plan.watch_rules([END])
    assert plan.budget("thinking_token_budget", 9) == engines
    assert bool(rules and rules.budget) == is_ours
