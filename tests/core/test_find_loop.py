"""The loop detector against its definition, and on right and looping replies."""

import gzip
import json
import logging
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samplerkit import find_loop
from samplerkit.engine import Capabilities, Request, Vocabulary, admit
from samplerkit.engine.http import Server
from samplerkit.reply.parts import PartReader
from samplerkit.reply.watch import Watch
from samplerkit.text.cache import is_cached
from samplerkit.text.symbols import symbol_table
from tests.support import loop_cases, loop_definition, tokenizers
from tests.support.environment import ROOT
from tests.support.manual import blocks
from tests.support.reply_definition import Family, part_after
from tests.support.watching import encoded, first_event, watch_rules

ODD_IDS = [0, 1, -1, -2, 0xD800, 0xDC00, 10**9, 2**32 + 1, 2**63 - 1, -(2**63), 2**64, 3**50]

MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
WORDS = [f" {a}{b}word" for a in "abcdef" for b in "aeiou"]
WORDS += ["aaword", " AAWORD", " Aeword", "检查", "条件"]
NUMBERS = [*"0123456789", " 1", " 2", "10", "11", "000"]
SIGNS = [".", ",", " ", "\n", "  ", ".\n", "{", '":', "-"]
TEXTS = ["<eos>", *MARKERS, *WORDS, *NUMBERS, *SIGNS]
VOCABULARY = Vocabulary(TEXTS, [0], lambda _: [])


def fresh(length, start=0):
    return list(range(start, start + length))


def ids_of(texts):
    return [TEXTS.index(text) for text in texts]


def made_of(rng, phrases, longest):
    """A reply and a prompt made of the same few phrases, so that they repeat and overlap."""

    def text(runs):
        return [t for _ in range(runs) for t in rng.choice(phrases) * rng.choice([1, 1, 2, 5, 30])]

    reply = text(rng.randint(1, 25))[:longest]
    prompt = text(rng.choice([0, 0, 1, 3]))
    for _ in range(rng.choice([0, 0, 1, 3])):
        prompt += reply[rng.choice([0, rng.randrange(len(reply))]) :][: rng.randint(0, longest)]
    return reply, prompt


@st.composite
def histories(draw):
    rng = random.Random(draw(st.integers(0, 2**32)))
    ids = draw(st.sampled_from([[0, 1], ODD_IDS, range(50_000)]))
    phrases = [rng.choices(ids, k=rng.choice([1, 2, 7, 8, 9, 20, 45])) for _ in range(3)]
    return *made_of(rng, phrases, 700), draw(st.sampled_from([1, 24, 64, 100, 384]))


@settings(max_examples=200)
@given(histories())
def test_without_a_tokenizer_it_follows_the_quick_rule(history):
    assert find_loop(*history) == loop_definition.find_loop(*history)


def written_history(rng):
    """Words, numbers that count on, white space and markers."""
    kinds = [WORDS, WORDS, WORDS * 5 + SIGNS, WORDS[:6] + NUMBERS + SIGNS, SIGNS, NUMBERS]
    phrases = [rng.choices(rng.choice(kinds), k=rng.choice([1, 3, 9, 25, 60])) for _ in range(3)]
    line, first = rng.choices(WORDS + SIGNS, k=rng.randint(1, 12)), rng.choice([1, 95, 999_990])
    phrases.append([it for n in range(rng.choice([1, 4, 40])) for it in (*str(first + n), *line)])
    if rng.random() < 0.5:
        phrases.append([rng.choice(MARKERS), *rng.choice(phrases)[:20], rng.choice(MARKERS)])
    reply, prompt = made_of(rng, phrases, 600)
    return reply, [*prompt, "<eos>", *rng.choice([[], [], ["<think>"], ["<tool_call>"]])]


def test_the_watcher_follows_the_definition_however_the_tokens_arrive():
    outcomes = []
    for seed in range(400):
        rng = random.Random(seed)
        reply, prompt = written_history(rng)
        family, has_grammar = Family(reopens=rng.random() < 0.3), rng.random() < 0.15
        sizes = rng.choice([16, 40, 100]), rng.choice([16, 64, 150, 256, 500])
        parts = {at: part_after(prompt, reply[:at], family) for at in range(0, 601, 32)}
        reply, prompt = ids_of(reply), ids_of(prompt)
        expected = loop_definition.verdict(reply, prompt, *sizes, TEXTS, parts.get, has_grammar)

        fields = {"loop_guard": "watch", "loop_tokens": sizes[0], "loop_data_tokens": sizes[1]}
        parser = "glm45" if family.reopens else None
        engine = Capabilities(tokenizer=VOCABULARY, runs_guard=True, parsers=(parser, None))
        plan = admit(fields, {}, engine, Request(has_grammar=has_grammar))
        watch, length = Watch(plan.watch_rules(), prompt), 0
        while length < len(reply):
            length += rng.choice([1, 5, 100])
            watch.look(reply[:length])
        events = [(it.at, it.rule, it.repeated) for it in watch.take_events()]
        assert events == ([expected] if expected else []), seed
        if not (has_grammar or family.reopens):
            found = find_loop(reply, prompt, sizes[0], VOCABULARY, loop_data_tokens=sizes[1])
            assert found == (expected and expected[0]), seed
        outcomes.append(expected and (expected[1], parts[expected[0]]))
    each = [None, ("quick", "answer"), ("quick", "thought")]
    each += [("patient", part) for part in ("answer", "thought", "tool_call")]
    assert all(outcomes.count(outcome) >= 3 for outcome in each)


def test_at_the_default_sizes_too(tokenizer):
    texts = Vocabulary.of(tokenizer).texts
    cases = {(case.name, case.part): case for case in loop_cases.loops()}
    for name, part in [("call ids that count on", "answer"), ("steps that count on", "thought")]:
        reply, prompt = encoded(cases[name, part], tokenizer)
        event = first_event(watch_rules(tokenizer), prompt, reply)
        expected = loop_definition.verdict(reply, prompt, 384, 4096, texts, lambda _, it=part: it)
        assert (event.at, event.rule, event.repeated) == expected


@pytest.fixture(params=["SmolLM2", tokenizers.SENTENCEPIECE, tokenizers.TEKKEN])
def any_tokenizer(request, tokenizer):
    return tokenizer if request.param == "SmolLM2" else tokenizers.mistral(request.param)


def acts_at(case, tokenizer):
    reply, prompt = encoded(case, tokenizer)
    event = first_event(watch_rules(tokenizer), prompt, reply)
    return event and event.at


def test_right_replies_are_left_alone(any_tokenizer):
    cut = [case[:2] for case in loop_cases.right_replies() if acts_at(case, any_tokenizer)]
    assert cut == []


def test_loops_are_caught_in_time(any_tokenizer):
    found = [(case, acts_at(case, any_tokenizer)) for case in loop_cases.loops()]
    assert [(*case[:2], at) for case, at in found if not at or at > case.within] == []


def test_a_thought_may_bring_more_new_4_grams_unless_it_has_markup():
    def thought(sign):
        line = [*WORDS[:20], sign]
        return ids_of(["<think>", *(it for word in WORDS for it in (*line * 14, word))])

    assert find_loop(thought("-"), tokenizer=VOCABULARY) == 2112
    assert find_loop(thought("{")[:8000], tokenizer=VOCABULARY) is None


def test_an_answer_is_not_charged_with_its_draft():
    data = ids_of(random.Random(0).choices(WORDS[:12], k=4200))
    thought = [*ids_of(["<think>"]), *data[:1900], *ids_of(["</think>"])]
    assert find_loop(thought + data[:4000], tokenizer=VOCABULARY) is None
    assert find_loop(thought + data, tokenizer=VOCABULARY) == 1920 + 4096


def test_ids_that_the_tokenizer_lacks_are_symbols_of_their_own():
    sounds = random.Random(0).choices(range(1000, 5000), k=9000)
    assert find_loop(sounds, [-1, 10**9], tokenizer=VOCABULARY) is None
    assert find_loop(sounds[:20] * 300, [-1, 10**9], tokenizer=VOCABULARY) == 4128


@pytest.mark.parametrize("period", [1, 7, 128, 129, 500, 3001, 32_768])
def test_an_exact_loop_is_caught_three_periods_or_384_tokens_after_its_first_round(period):
    reply = fresh(100, start=-100) + fresh(period) * (5 + 500 // period)
    earliest = 100 + period + 7 + max(384, 3 * period)
    assert find_loop(reply) == earliest + -earliest % 32


def test_a_longer_period_is_forgotten():
    assert find_loop(fresh(32_769) * 5) is None


def test_both_thresholds_are_inclusive():
    assert find_loop([5] * 64, loop_tokens=56) == 64
    assert find_loop([5] * 64, loop_tokens=57) is None
    assert find_loop(fresh(1, -1) + fresh(14) * 5, loop_tokens=1) == 64
    assert find_loop(fresh(2, -2) + fresh(14) * 5, loop_tokens=1) is None


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.array,
        torch.tensor,
        lambda ids: np.array(ids, np.int32),
        lambda ids: np.array(ids, np.uint64),
        lambda ids: np.repeat(ids, 2)[::2],
        lambda ids: list(np.array(ids)),
    ],
)
def test_ids_may_come_in_any_form(form):
    reply, prompt = fresh(10) * 100, fresh(10) * 60
    assert find_loop(form(reply), prompt) == find_loop(reply, form(prompt)) == 640


@pytest.mark.parametrize("bad", ["words " * 20, [0.5] * 64, np.zeros(64), np.zeros((64, 2), int)])
def test_what_is_not_ids_is_refused(bad):
    with pytest.raises(ValueError, match="flat sequence of integer ids"):
        find_loop(bad)


@pytest.mark.parametrize("name", ["loop_tokens", "loop_data_tokens"])
def test_the_thresholds_must_be_positive(name):
    with pytest.raises(ValueError, match=name):
        find_loop([], **{name: 0})


class Counted(list):
    """Counts the tokens that are copied out of it."""

    read = 0

    def __getitem__(self, index):
        found = super().__getitem__(index)
        self.read += len(found) if isinstance(index, slice) else 0
        return found

    def __iter__(self):
        self.read += len(self)
        return super().__iter__()


def guard_rules(tokenizer):
    engine = Capabilities(tokenizer=tokenizer, runs_guard=True)
    return admit({"loop_guard": "watch"}, {}, engine).watch_rules()


def follow(reply, prompt, tokenizer=VOCABULARY):
    watch = Watch(guard_rules(tokenizer), prompt)
    so_far = Counted()
    for token in reply:
        so_far.append(token)
        watch.look(so_far)
    return watch.take_events(), so_far.read


def skimmed(prompt, tokenizer=VOCABULARY):
    """The tokens that are read, once, to find the part that a reply starts in."""
    counted = Counted(prompt)
    if tokenizer is not None:
        PartReader(guard_rules(tokenizer).parts, counted)
    return counted.read


def test_an_ordinary_reply_is_read_once_for_its_parts_and_once_for_loops():
    prompt = Counted(fresh(1000))
    events, read = follow(fresh(9000, 100), prompt)
    assert (events, prompt.read) == ([], skimmed(fresh(1000)))
    assert read <= 2 * 9000


@pytest.mark.parametrize("tokenizer", [None, VOCABULARY])
def test_a_long_copy_costs_one_reading_of_the_prompt(tokenizer):
    runs = [token for run in range(3) for token in fresh(10, 10 * run + 100) * 500]
    prompt = Counted(fresh(100_000, 200) + runs)
    assert follow(runs, prompt, tokenizer)[0] == []
    assert prompt.read == len(prompt) + skimmed(prompt.copy(), tokenizer)


def test_a_copy_may_come_from_anywhere_in_the_prompt():
    first, second = [-1, -2] * 400, [-3] * 800
    prompt = fresh(1700) + first + fresh(3000) + second[:500] + fresh(3000) + second
    assert find_loop(second + first, prompt) is None
    assert find_loop(second + first * 2, prompt) == 1632


def test_a_loop_that_stands_in_the_prompt_is_caught_only_once_it_outgrows_it():
    assert find_loop(fresh(10) * 500, prompt=fresh(10) * 400) == 4032


def test_an_ordinary_reply_takes_at_most_5_bytes_a_token():
    engine, reply = Capabilities(tokenizer=VOCABULARY, runs_guard=True), fresh(40_000, 70_000)
    watch = Watch(admit({"loop_guard": True}, {}, engine).watch_rules(), fresh(100_000))
    tracemalloc.start()
    try:
        watch.look(reply)
        assert tracemalloc.get_traced_memory()[0] <= 5 * len(reply)
    finally:
        tracemalloc.stop()


def test_a_server_makes_the_table_as_it_starts():
    vocabulary = Vocabulary(TEXTS, [0], lambda _: [])
    assert not is_cached(symbol_table, vocabulary)
    Server(None, lambda: Capabilities(tokenizer=vocabulary), logging.getLogger())
    assert is_cached(symbol_table, vocabulary)


def test_it_loads_neither_numba_nor_torch():
    code = """if True:
        import sys, samplerkit
        from samplerkit.text.vocabulary import Vocabulary
        words = Vocabulary(["a", "b"], [], lambda _: [])
        assert samplerkit.find_loop([0] * 5000, [1], tokenizer=words) == 4096
        assert not {"numba", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manuals_example_holds(tokenizer):
    (example,) = blocks("docs/loop-guard-accuracy.md", "python")
    assert "assert" in example
    exec(example, {})


def test_most_recorded_runaways_are_caught(tokenizer):
    with gzip.open(ROOT / "benchmarks/loop_guard/smollm2_replies.jsonl.gz") as file:
        replies = [*map(json.loads, file)]
    caught = {True: [], False: []}
    for reply in replies:
        chat = [{"role": "user", "content": reply["prompt"]}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        caught[reply["ran_away"]].append(bool(find_loop(reply["ids"], prompt, tokenizer=tokenizer)))
    assert sum(caught[True]) >= 0.9 * len(caught[True])
    assert not any(caught[False])
