"""Which part a reply is in, and what follows from that for a row of logits."""

import math
import pickle

import pytest
import torch
from hypothesis import given, settings

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit.engine import NEUTRAL, Capabilities, Native, Request, Vocabulary, admit
from samplerkit.reply.automaton import parts_table
from samplerkit.reply.markers import Call, Markers, Thought, models_markers
from samplerkit.reply.parts import PartReader
from tests.core.strategies import generators
from tests.support.reply_definition import Family, part_after, settings_in, with_answer_ensured

TEXTS = ["<eos>", "<think>", "</think>", "<tool_call>", "</tool_call>", "\n", ".", *"abcde"]
END, OPEN, CLOSE, CALL, CALLED, LINE, STOP, A, B, C, D, E = range(len(TEXTS))
WORDS = Vocabulary(TEXTS, [END], lambda text: [TEXTS.index(c) for c in text if c in TEXTS])
LETTERS = Vocabulary([*"abcdefghijkl"], [], lambda _: [])
LOGITS = torch.arange(len(TEXTS)) / 4


def texts(ids):
    return [TEXTS[token] for token in ids]


def random_ids(rng, most):
    return rng.choices(range(len(TEXTS)), [1, 3, 3, 2, 2, 3, *[1] * 6], k=rng.randrange(most))


@settings(max_examples=300)
@given(generators)
def test_the_part_is_the_definitions(rng):
    family = Family(call_ends_thought=rng.random() < 0.5, reopens=rng.random() < 0.5)
    thought = Thought(*zip(family.thought), family.reopens, family.call_ends_thought)
    table = parts_table(WORDS, Markers(thought, Call(*zip(family.call))))
    prompt, reply = random_ids(rng, 6), random_ids(rng, 12)
    reader = PartReader(table, prompt)
    for length in [*range(len(reply) + 1), rng.randrange(len(reply) + 1)]:
        expected = part_after(texts(prompt), texts(reply[:length]), family)
        assert reader.read(reply, length).label == expected


@pytest.mark.parametrize(
    ("parsers", "prompt", "pieces"),
    [
        (
            ("granite", "granite"),
            "Say Here is my response: when you are done.<|im_end|>",
            [
                ("Here's my thought process:\n", "thought"),
                ("Hm. Here is my respite.", "thought"),
                (" Here is my response:", "answer"),
                (" Yes. Here is my thought process:", "answer"),
                ("<tool_call>[", "tool_call"),
            ],
        ),
        (
            ("qwen3", "qwen3_coder"),
            "<|im_start|>assistant\n<think>\n",
            [
                ("I could write <function=f>.", "thought"),
                ("So.</think>\n", "answer"),
                ("<function=get", "tool_call"),
                (">\n</function>\n</tool_call>", "answer"),
            ],
        ),
        (("mistral", None), "", [("<think>a", "thought"), ("</think>b <think>", "thought")]),
        (("qwen3", None), "", [("Write ", "answer"), ("<think>", "answer")]),
        (("qwen3", None), "<th", [("ink>", "thought"), ("<</thi", "thought"), ("nk>a", "answer")]),
    ],
)
def test_markers_of_several_tokens_are_found_however_they_merge(tokenizer, parsers, prompt, pieces):
    vocabulary = Vocabulary.of(tokenizer)
    table = parts_table(vocabulary, models_markers(vocabulary, *parsers))
    for count, (_, part) in enumerate(pieces, 1):
        reply = tokenizer.encode("".join(text for text, _ in pieces[:count]))
        assert PartReader(table, tokenizer.encode(prompt)).read(reply, len(reply)).label == part


BY_PART = {
    "temperature": 0.5,
    "top_k": 6,
    "in_thought": {"temperature": 2, "dry_multiplier": 1, "dry_allowed_length": 1},
    "in_tool_call": {"top_k": 0, "min_p": 0.3},
    "post_thinking": {"repetition_penalty": 1.5},
}


@settings(max_examples=40)
@given(generators)
def test_each_row_gets_the_settings_of_its_part(run, rng):
    prompts = [random_ids(rng, 4) for _ in range(3)]
    histories = [prompt + random_ids(rng, 8) + [A] for prompt in prompts]
    chains, flat = [], []
    for prompt, history in zip(prompts, histories, strict=True):
        part = part_after(texts(prompt), texts(history[len(prompt) :]))
        chains.append(Chain(BY_PART, WORDS, len(prompt)))
        flat.append(Chain(settings_in(part, BY_PART), WORDS, len(prompt)))
    chains[0] = Chain.restore(chains[0].export())
    chains[1] = pickle.loads(pickle.dumps(chains[1]))
    logits = LOGITS.expand(3, -1)
    torch.testing.assert_close(apply(logits, histories, chains), apply(logits, histories, flat))


def test_one_chain_follows_a_reply_through_its_parts_and_back():
    chain = Chain({"in_thought": {"top_k": 1}, "in_tool_call": {"top_k": 2}}, WORDS, 1)
    reply = [A, OPEN, B, CALL, C, CALLED]
    for length, live in [(1, 12), (2, 1), (4, 2), (6, 12), (3, 1), (1, 12)]:
        assert apply(LOGITS[None], [reply[:length]], [chain]).isfinite().sum() == live


@pytest.mark.parametrize("history", [[OPEN], [OPEN, A], [OPEN, CLOSE], [OPEN, CALL], [A]])
@pytest.mark.parametrize("masked", [None, END, CLOSE])
def test_in_a_thought_an_end_tokens_probability_goes_to_the_end_marker(history, masked):
    row = [-math.inf if token == masked else float(logit) for token, logit in enumerate(LOGITS)]
    chain = Chain({"ensure_answer": True}, WORDS, 1, [END, E])
    expected = row
    if part_after(texts(history[:1]), texts(history[1:])) == "thought":
        expected = with_answer_ensured(row, [END, E], CLOSE)
    assert apply(torch.tensor([row]), [history], [chain])[0].tolist() == pytest.approx(expected)


def test_an_end_marker_of_several_tokens_is_reached_a_token_at_a_time():
    markers = {"thinking_start": "ab", "thinking_end": "cde", "ensure_answer": True}
    chain, history = Chain(markers, WORDS, 2, [END]), [A, B]
    wants_to_end = torch.zeros(1, len(TEXTS)).index_fill(1, torch.tensor(END), 9)
    while history[-1] != END:
        history.append(int(apply(wants_to_end, [history], [chain]).argmax()))
    assert history == [A, B, C, D, E, END]


@pytest.mark.parametrize(
    "step",
    [
        {"xtc_probability": 1, "xtc_threshold": 0.001},
        {"banned_strings": ["think"]},
        {"dry_multiplier": 5, "dry_allowed_length": 1},
        {"no_repeat_ngram_size": 2},
    ],
)
def test_no_step_acts_against_a_marker(run, step):
    logits = LOGITS.index_fill(0, torch.tensor(CLOSE), 5)[None]
    history = [OPEN, A, CLOSE, END, OPEN, A]
    assert run(logits, [history], [Chain(step, WORDS, 5)])[0, CLOSE] == 5


@pytest.mark.parametrize(
    "fields",
    [
        {"in_thought": {"top_k": 1}},
        {"post_thinking": {"top_k": 1}},
        {"in_tool_call": {"top_k": 1}},
        {"thinking_token_budget": 0},
        {"ensure_answer": True},
    ],
)
def test_without_markers_a_requests_setting_is_refused_and_a_policys_is_idle(fields):
    (name,), engine = fields, Capabilities(tokenizer=LETTERS)
    for refused in (lambda: Chain(fields, LETTERS), lambda: admit(fields, {}, engine)):
        with pytest.raises(SettingsError, match=f"{name} needs .* none is known"):
            refused()
    plan = admit({}, fields, engine)
    assert (plan.idle, plan.chain) == ((name,), None)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"thinking_start": "a", "thinking_end": "a"}, "thinking_start and thinking_end should"),
        ({"tool_call_start": "</think>"}, "thinking_end and tool_call_start should differ"),
        ({"loop_message": "a</think>b"}, "loop_message should hold no marker"),
        ({"loop_message": "<tool_call>"}, "cannot close a thought"),
        ({"thinking_start": "ab", "thinking_end": "z"}, "cannot close a thought"),
    ],
)
def test_markers_and_messages_that_cannot_close_a_thought_are_refused(fields, message):
    with pytest.raises(SettingsError, match=message):
        admit({"loop_guard": True} | fields, {}, Capabilities(tokenizer=WORDS))


ENGINE = Capabilities(
    native=Native(after=("temperature", "min_p", "top_k")), own_fields=[*NEUTRAL], tokenizer=WORDS
)


def test_the_engine_keeps_the_samplers_that_are_alike_in_every_part():
    fields = {"temperature": 0.5, "dry_multiplier": 1, "in_tool_call": {"dry_multiplier": 0}}
    plan = admit(fields, {}, ENGINE)
    assert plan.engine["temperature"] == 0.5
    assert [[*map(type, it.steps)] for it in plan.start().recipe.samplers][2] == []


@pytest.mark.parametrize("temperature", [0, 2])
def test_a_temperature_that_changes_within_a_reply_is_the_chains(temperature):
    plan = admit({"temperature": temperature, "in_thought": {"temperature": 0.5}}, {}, ENGINE)
    assert (plan.engine["temperature"], plan.is_greedy) == (1, False)
    assert [it.temperature for it in plan.chain.by_part()] == [temperature, 0.5, temperature]


def test_ensure_answer_leaves_the_engines_samplers_alone():
    plan = admit({"ensure_answer": True, "top_k": 3}, {}, ENGINE)
    assert (plan.engine, plan.chain) == ({}, Settings(ensure_answer=True))


def test_where_stop_strings_cannot_wait_for_the_answer_that_is_refused_or_reported():
    request = Request.of({"stop": ["\n"]})
    with pytest.raises(SettingsError, match="ensure_answer cannot be used with stop strings"):
        admit({"ensure_answer": True}, {}, ENGINE, request)
    assert admit({}, {"ensure_answer": True}, ENGINE, request).idle
