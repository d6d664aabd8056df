"""Banned strings through a `Watch`, in a small scheduler with a scripted model."""

import math
import random

import pytest
from hypothesis import given, settings

from samplerkit.engine import Capabilities, Request, Vocabulary, admit
from samplerkit.engine.scheduler import End, TakeBack, Watch, Write
from samplerkit.reply import rewinding
from tests.core.strategies import generators
from tests.support.banned_definition import matches
from tests.support.rewinding_definition import rewound

TEXTS = ["<eos>", "<think>", "</think>", " a", " b", " c", " ab", "b", "c", ".", "</", "think", ">"]
END, OPEN, CLOSE, A, B, C = range(6)
WORDS = Vocabulary(TEXTS, [END], lambda text: [TEXTS.index(c) for c in text if c in TEXTS])
BYTES = [text.encode() for text in TEXTS]
ENGINE = Capabilities(tokenizer=WORDS, runs_guard=True, rewinds=True, knows_max_tokens=True)


def model(seed):
    """Its logits depend on the whole reply. It writes no marker, and seldom ends."""

    def next_logits(reply):
        rng = random.Random(f"{seed}{reply}")
        return [rng.random() - 0.3, -1, -1, *(rng.random() for _ in TEXTS[3:10]), -1, -1, -1]

    return next_logits


def generate(fields, next_logits, length, prompt=(A,), engine=ENGINE, **options):
    """The reply, all that a stream had been sent after each token, and the verdicts."""
    rules = admit(fields, {}, engine).watch_rules([END])
    watch, reply, sent, verdicts = Watch(rules, prompt, length, **options), [], [], []
    retry = TakeBack(-1, ())
    while True:
        row = next_logits(reply)
        for token in retry.banned if retry.at == len(reply) else ():
            row[token] = -math.inf
        reply.append(row.index(max(row)))
        is_last = len(reply) == length or reply[-1] == END
        verdict = watch.look(reply, is_last)
        if isinstance(verdict, TakeBack | Write | End):
            verdicts.append(verdict)
            reply[verdict.at :] = getattr(verdict, "tokens", ())
        if isinstance(verdict, End) or getattr(verdict, "masks", False):
            return reply, sent, verdicts
        if isinstance(verdict, Write):
            watch.written(verdict)
        elif isinstance(verdict, TakeBack):
            retry = verdict
        elif is_last:
            return reply, [*sent, reply[: watch.released]], verdicts
        sent.append(reply[: watch.released])


@settings(max_examples=150)
@given(generators)
def test_the_reply_is_the_definitions_and_nothing_sent_is_taken_back(rng):
    phrases = rng.sample(["a b", "b c.", "abc", "c a", "b", ". a a", "cc", "a ab"], 3)
    match, next_logits = rng.choice(["start", "word", "anywhere"]), model(rng.random())
    fields = {"banned_strings": phrases, "banned_strings_match": match}
    reply, sent, verdicts = generate(fields, next_logits, 24)
    expected, rewinds = rewound(next_logits, phrases, BYTES, 24, [END], match, [END])
    assert (reply, len(verdicts)) == (expected, rewinds)
    assert all(reply[: len(so_far)] == so_far for so_far in sent)
    assert sent[-1] == reply
    assert not matches(phrases, "".join(TEXTS[token] for token in reply if token != END), match)


def saying(*tokens):
    """A model that says these tokens if it may, and otherwise " c"."""
    return lambda reply: [
        2.0 * (it == tokens[len(reply) % len(tokens)]) + (it == C) for it in range(13)
    ]


def test_a_begun_phrase_is_held_and_is_delivered_when_the_reply_ends():
    reply, sent, _ = generate({"banned_strings": ["a b c."]}, saying(C, A, B), 3)
    assert (sent, reply) == ([[C], [C], [C, A, B]], [C, A, B])


def test_the_retries_run_out_where_the_banned_token_comes_again():
    only_a = [0.0 if token == A else -math.inf for token in range(13)]

    class Stuck(list):
        def __setitem__(self, *_):
            """As a chain leaves a row alone whose last live token is banned."""

    _, _, verdicts = generate({"banned_strings": ["a"]}, lambda _: Stuck(only_a), 9)
    assert verdicts == [TakeBack(0, (A,)), TakeBack(0, (), masks=True)]


@pytest.mark.parametrize("rereads", [False, True])
def test_all_rewinds_together_cost_about_one_more_request(rereads):
    prompt = [B] * 6000
    reply, _, verdicts = generate(
        {"banned_strings": ["a"]}, saying(A), 9000, prompt, rereads=rereads
    )
    cost = len(prompt) if rereads else rewinding.CACHED_COST
    assert verdicts[-1].masks
    assert 0 < (len(verdicts) - 1) * cost <= len(prompt) + 2 * len(reply)


def test_the_budget_sees_only_what_is_delivered():
    fields = {"banned_strings": ["a b"], "thinking_token_budget": 4, "thinking_message": "."}
    reply, _, _ = generate(fields, saying(B, B, B, A, B, C, C), 8, [OPEN])
    assert reply[:6] == [B, B, B, C, 9, CLOSE]


def test_the_guard_sees_a_loop_whose_every_token_may_begin_a_phrase():
    fields = {
        "banned_strings": ["a b"],
        "loop_guard": True,
        "loop_tokens": 16,
        "loop_data_tokens": 32,
    }
    _, _, verdicts = generate(fields, saying(A), 200)
    assert [(type(it), it.at) for it in verdicts] == [(End, 32)]


@pytest.mark.parametrize("marker", [[CLOSE], [10, 11, 12]])
def test_a_marker_is_no_match(marker):
    texts = TEXTS if len(marker) == 1 else [text.replace("</think>", "?") for text in TEXTS]
    vocabulary = Vocabulary(texts, [END], lambda _: [10, 11, 12])
    engine = Capabilities(
        tokenizer=vocabulary, runs_guard=True, rewinds=True, parsers=("qwen3", None)
    )
    reply, _, _ = generate({"banned_strings": ["think"]}, saying(*marker, 11), 4, [OPEN], engine)
    assert reply[: len(marker) + 1] == [*marker, C]


def test_under_a_grammar_it_masks():
    plan = admit({"banned_strings": ["a"]}, {}, ENGINE, Request(has_grammar=True))
    assert (plan.rewinds, plan.watch_rules()) == (False, None)
