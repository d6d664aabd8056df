"""A pilot under a scheduler that learns of its tokens a step late, and verifies trees of drafts."""

import logging
from array import array
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings

from samplerkit.engine import Native, Request, admit, load_policy
from samplerkit.engine.scheduler import Courier, Ending, order_of
from samplerkit.engine.worker import Cut, Limits, Pilot, steer
from tests.core.strategies import generators
from tests.core.test_budget import (
    CALL,
    CLOSE,
    CLOSING,
    END,
    MESSAGE,
    OPEN,
    SCHEDULER,
    TEXTS,
    A,
    B,
    texts,
)
from tests.support import reference
from tests.support.reply_definition import Family, budget_closes

GUARD = {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32, "loop_message": "ab"}


def order_for(fields, engine=SCHEDULER, calls="none"):
    return order_of(admit(fields, {}, engine, Request()), [END], calls)


def pilot_for(order, prompt, most=99, width=1, is_streamed=False, seed=None, logger=None):
    limits = Limits(most, 0, 3 * width, is_streamed)
    return Pilot(order, "name", seed, prompt, array("q"), limits, None, logger)


def generate(pilot, model, most, width=1, rng=None):
    """`model(reply)` is the token that the model would draw. Returns the reply, and its cut.

    A step's rows are a branch of right drafts, each with a wrong sibling. `rng` says how many of
    the right ones count.
    """
    in_flight = []

    def next_token(tail, others):
        logits = torch.zeros(1 + len(others), len(TEXTS))
        logits[:, model([*pilot.tokens, *tail])] = 1
        if is_steered:
            steer(logits, {0: pilot}, [*others, tail])
        return int(logits[-1].argmax())

    while True:
        is_steered, run = pilot.needs_logits, []
        for _ in range(rng.randint(1, width) if rng else 1):
            siblings = [[*in_flight, *run[:-1], wrong] for wrong in (OPEN, CLOSE, B) if run]
            run.append(next_token(in_flight + run, siblings))
        pilot.tokens.extend(in_flight)
        length, in_flight = min(len(pilot.tokens), most), run
        if length == most or length >= pilot.due:
            cut = pilot.follow(length, "length" if length == most else None)
            if cut or length == most:
                return [*pilot.tokens[: cut.at if cut else most]], cut


@settings(max_examples=60)
@given(generators)
def test_a_budget_closes_where_the_definition_does(rng):
    prompt, most, width = rng.choice([[OPEN], [A]]), rng.randrange(20, 70), rng.choice([1, 5])
    budget, answer = rng.choice([(0, 0), (7, 0), (30, 0), (None, 9), (20, 25)])
    wanted = [OPEN, *rng.choices(range(1, 10), [6, 1, 0.5, 2, 1, 3, 20, 20, 5], k=most + 20)]
    family, expected = Family(reopens=rng.random() < 0.5), []
    while len(expected) < most:
        closes = budget_closes(texts(prompt), texts(expected), 3, budget, answer, most, family)
        fitting = [it for it in (CLOSING, [CLOSE]) if closes and len(it) < most - len(expected)]
        expected += fitting[0] if fitting else [wanted[len(expected)]]

    fields = MESSAGE | {"thinking_token_budget": budget, "answer_tokens": answer}
    engine = replace(SCHEDULER, parsers=("glm45" if family.reopens else "qwen3", None))
    pilot = pilot_for(order_for(fields, engine), prompt, most, width)
    assert generate(pilot, lambda reply: wanted[len(reply)], most, width, rng) == (expected, None)


def test_far_from_its_budget_a_request_needs_no_logits():
    pilot, needs = pilot_for(order_for(GUARD | MESSAGE | {"thinking_token_budget": 20}), [OPEN]), []
    generate(pilot, lambda reply: needs.append(pilot.needs_logits) or 9, 31)
    assert [at for at, it in enumerate(needs) if it] == [0, *range(18, 27)]


def test_a_closing_that_has_missed_its_token_comes_late():
    pilot = pilot_for(order_for(MESSAGE | {"thinking_token_budget": 0}), [OPEN])
    pilot.tokens.append(9)
    assert generate(pilot, lambda reply: 9, 9) == ([9] * 4 + CLOSING + [9] * 2, None)


@pytest.mark.parametrize("width", [1, 4])
@settings(max_examples=5)
@given(rng=generators)
def test_the_guard_closes_equally_late_however_the_steps_fall(width, rng):
    pilot = pilot_for(order_for(GUARD), [OPEN], 60, width)
    reply, cut = generate(pilot, lambda reply: B, 60, width, rng)
    assert (reply, cut) == (([B] * (32 + 3 * width) + CLOSING + [B] * 60)[:60], None)


@pytest.mark.parametrize("leaves_with", [CLOSE, CALL])
def test_the_guard_writes_nothing_once_the_model_has_left_its_thought(leaves_with):
    wanted = [B] * 33 + [leaves_with] + [9, A, B, 5] * 9
    pilot = pilot_for(order_for(GUARD), [OPEN], 50)
    assert generate(pilot, lambda reply: wanted[len(reply)], 50) == (wanted[:50], None)


def test_without_room_for_a_late_closing_the_guard_ends_the_reply():
    reply, cut = generate(pilot_for(order_for(GUARD), [OPEN], 37), lambda reply: B, 37)
    assert (reply, cut) == ([B] * 32, Cut(32, ending=Ending("repetition_detected")))


@pytest.mark.parametrize("logger", [None, logging.getLogger("test")])
def test_every_rank_cuts_a_call_alike_and_one_logs_it(logger, caplog):
    order, wanted = order_for(GUARD, calls="auto"), [A, 9, CALL] + [B] * 200

    def cut(**facts):
        pilot = pilot_for(order, [A], 200, logger=logger, **facts)
        return generate(pilot, lambda reply: wanted[len(reply)], 200)[1]

    assert cut().ending == Ending("repetition_detected", kept=2)
    assert "within a tool call" in cut(is_streamed=True).error
    assert len(caplog.records) == (2 if logger else 0)


def test_each_node_of_a_tree_has_its_own_history():
    fields = {"dry_multiplier": 1, "dry_allowed_length": 1, "dry_sequence_breakers": []}
    engine = replace(SCHEDULER, keeps_seeds=False)
    # An image's id is no token, whatever its low bits are.
    prompt = [A, B, 9, (1 << 40) + A, 6, A, 9, B, B]
    pilot = pilot_for(order_for(fields | {"seed": 3}, engine), prompt, seed=3)
    other = pilot_for(order_for(fields, engine), [B, A])
    tails = [[A], [A, B], [A, 9], [A, B, 9], [A, 9, B]]
    for committed in ([], [B, A]):
        pilot.tokens.extend(committed)
        logits = torch.zeros(10, len(TEXTS))
        seeded = steer(logits, {1: other, 4: pilot}, tails * 2)
        for row, tail in zip(logits[5:].tolist(), tails, strict=True):
            plain = reference.plain_request(fields, len(prompt), end_ids=range(5))
            assert row == pytest.approx(plain([0.0] * len(TEXTS), prompt + committed + tail))
        last = len(prompt + committed) - 1
        assert seeded == [(20 + node, 3, last + len(tail)) for node, tail in enumerate(tails)]


def test_where_the_plugin_draws_the_engine_is_left_nothing():
    native = Native(after=("temperature", "top_k"))
    engine = replace(SCHEDULER, native=native, own_fields=["seed", "top_k"], keeps_seeds=False)

    def plan(**fields):
        return admit({"top_k": 5, "seed": 1} | fields, {}, engine, Request())

    assert (plan(top_a=0).draws, plan(top_a=0).engine["top_k"]) == (True, 0)
    assert (plan(top_a=0, seed=None).draws, plan(top_a=0, seed=None).engine["top_k"]) == (False, 5)
    assert not any(it.draws for it in (plan(), plan(loop_guard=True), plan(temperature=0)))


def test_a_made_up_model_name_gets_the_rules_of_the_served_one():
    policy = load_policy({"presets": {"real": {"top_k": 1}, "other": {"top_k": 2}}})
    for model, preset in [("made up", "real"), (None, "real"), ("other", "other")]:
        assert (
            admit({}, policy, SCHEDULER, Request(model=model, served_name="real")).preset == preset
        )


@pytest.mark.parametrize(
    ("body", "facts"),
    [
        ({"tools": [{}], "tool_choice": {"type": "auto"}}, {"calls_tools": True}),
        ({"tools": [{}], "tool_choice": {"type": "none"}}, {}),
        ({"output_config": {"format": {"type": "json_schema"}}}, {"has_grammar": True}),
        ({"regex": "a", "stop_sequences": ["b"]}, {"has_grammar": True, "has_stop_strings": True}),
        ({"output_config": {"effort": "low"}, "beam_width": 2}, {"effort": "low", "beams": True}),
    ],
)
def test_the_facts_of_anthropics_and_sglangs_bodies(body, facts):
    assert Request.of(body) == Request(**facts)


def test_a_table_takes_each_link_once_and_again_after_a_loss():
    order = order_for(GUARD | {"dry_multiplier": 1})
    front, middle, schedulers = Courier(), Courier(), [Courier(), Courier()]

    def send(rank):
        text = middle.send(front.send(order, "to the middle"), rank)
        return len(text), schedulers[rank].receive(text)

    (first, _), (other_rank, _), (second, received) = send(0), send(1), send(0)
    assert second < first == other_rank
    assert received.parcels == order.parcels
    for rank, forgetful in enumerate([schedulers[0], middle]):
        forgetful.__init__()
        assert send(rank)[1] is None
        front.start_afresh()
        assert send(rank)[1].parcels == order.parcels
    assert Courier().receive(front.send(order, None)).parcels == order.parcels


def test_a_stop_string_that_has_waited_is_cut_from_the_answer_alone():
    assert Ending(",", tail=3).trimmed("a, b</think>c,d") == "a, b</think>c"
    assert Ending("b", tail=3).trimmed("a, b</think>c,d") == "a, b</think>c,d"
