"""The loop guard, through `apply` and admission. test_find_loop.py has the verdict."""

import math
import pickle
import random

import pytest
import torch
from hypothesis import given, settings

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit.engine import NEUTRAL, Capabilities, Native, Request, Vocabulary, admit
from samplerkit.reply.settings import LOOP_MESSAGE
from samplerkit.reply.verdicts import GO_ON, End, Event, Write
from samplerkit.reply.watch import Watch, WatchRules
from tests.core.fake_cuda import fake_cuda
from tests.core.strategies import generators
from tests.support.loop_definition import find_loop, forced_tokens
from tests.support.reply_definition import part_after

END, OPEN, CLOSE, STOP = 0, 1, 2, 3
TEXTS = ["<eos>", "<think>", "</think>", ".", *"abcdefghijkl"]
WORDS = Vocabulary(TEXTS, [END], lambda text: [TEXTS.index(c) for c in text if c in TEXTS])
GUARD = {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32, "loop_message": "ab."}
CLOSING = [4, 5, STOP, CLOSE]
LOOP = [8, 9, 10] * 100
EVERY = list(range(len(TEXTS)))


def chain_for(prompt, **more):
    return Chain(GUARD | more, WORDS, len(prompt), [END])


def live(chain, history, logits=None):
    logits = torch.zeros(len(TEXTS)) if logits is None else logits
    return apply(logits[None], [history], [chain])[0].isfinite().nonzero().flatten().tolist()


def reply(prompt, chain, length=200):
    """Of a model that loops wherever it may."""
    history = list(prompt)
    while len(history) < len(prompt) + length and history[-1] != END:
        allowed = live(chain, history)
        history.append(LOOP[len(history) % 3] if len(allowed) > 1 else allowed[0])
    return history[len(prompt) :]


def test_a_loop_ends_at_the_default_length_and_nothing_changes_before(caplog):
    chain, logits = Chain({"loop_guard": True}, prompt_length=1, end_ids=[END]), torch.randn(1, 16)
    for length in (1, 32, 384, 415):
        assert torch.equal(apply(logits, [[4, *(LOOP * 2)[:length]]], [chain]), logits)
    assert live(chain, [4, *(LOOP * 2)[:416]]) == [END]
    assert caplog.messages == ["The loop guard ended a request after 416 tokens"]


@pytest.mark.parametrize("prompt", [[OPEN], [OPEN, 7], [OPEN, CLOSE, END, 6, OPEN]])
def test_a_thought_is_closed_once_and_a_second_loop_ends_the_reply(prompt):
    chain = chain_for(prompt)
    tokens = reply(prompt, chain)
    assert (tokens[32:36], tokens[68:]) == (CLOSING, [END])
    assert chain.looped(prompt + tokens)
    assert not chain.looped(prompt + tokens[:40] + [END])


@pytest.mark.parametrize("prompt", [[7], [OPEN, 7, CLOSE], [OPEN, 7, END, 6]])
def test_outside_a_thought_the_reply_ends(prompt):
    assert reply(prompt, chain_for(prompt))[32:] == [END]


def test_markers_of_several_tokens_and_none():
    markers = {"thinking_start": "kl", "thinking_end": "lk"}
    assert reply([14, 15], chain_for([14, 15], **markers))[32:37] == [4, 5, STOP, 15, 14]
    assert reply([OPEN], chain_for([OPEN], thinking_end=""))[32:] == [END]


def test_it_never_revives_a_token_and_waits_for_an_end_id():
    chain, no_end = (
        chain_for([7]),
        torch.zeros(len(TEXTS)).index_fill(0, torch.tensor(END), -math.inf),
    )
    assert live(chain, [7, *LOOP[:32]], no_end) == EVERY[1:]
    assert live(chain, [7, *LOOP[:32], 5]) == [END]


def test_it_comes_before_a_cut_that_would_mask_the_end():
    chain = chain_for([7], top_k=1, order=["top_k", "loop_guard"])
    assert live(chain, [7, *LOOP[:32]], torch.arange(16.0)) == [END]


def test_watch_only_logs_once(caplog):
    chain = Chain(GUARD | {"loop_guard": "Watch"}, prompt_length=1)
    tokens = reply([7], chain, 100)
    assert END not in tokens
    assert not chain.looped([7, *tokens])
    assert caplog.messages == ["The loop guard would act on a request after 32 tokens"]


def test_the_padding_after_a_finished_row_is_no_loop():
    chain, history = chain_for([7]), [7, 4, 5, END, *[6] * 80]
    assert live(chain, history) == EVERY
    assert not chain.looped(history)


@settings(max_examples=25)
@given(generators)
def test_the_verdict_follows_from_the_history_through_drafts_and_rewinds(rng):
    prompt = rng.choices([OPEN, OPEN, CLOSE, 7], k=3)
    chain, generated = chain_for(prompt), []

    def part(tokens):
        return part_after([TEXTS[it] for it in prompt], [TEXTS[it] for it in tokens])

    def check(tokens):
        def find(start):
            def part_at(position):
                return part(tokens[: start + position])

            return find_loop(tokens[start:], prompt, 16, 32, TEXTS, part_at)

        allowed = forced_tokens(tokens, find, part, CLOSING, [END]) or EVERY
        assert live(chain, prompt + tokens) == allowed
        return allowed

    for _ in range(130):
        allowed = check(generated)
        if rng.random() < 0.2:
            drafts = rng.choices([4, 8, 9], k=3)
            for count in (1, 2, 3):
                check(generated + drafts[:count])
        if allowed == [END] or rng.random() < 0.02:
            del generated[-rng.choice([1, 5, 40]) :]
        else:
            looping = rng.random() < 0.98 and allowed == EVERY
            generated.append(LOOP[len(generated) % 3] if looping else rng.choice(allowed[-4:]))


def test_a_copy_of_a_chain_guards_too():
    chain = chain_for([7])
    for copy in (pickle.loads(pickle.dumps(chain)), Chain.restore(chain.export()), chain.fork()):
        assert reply([7], copy)[32:] == [END]


def test_on_a_gpu_it_forces_without_waiting():
    chain = chain_for([7])
    with fake_cuda() as device:
        apply(torch.zeros((1, 16), device=device), [[7, *LOOP[:32]]], [chain], inplace=True)
    assert chain.forced([7, *LOOP[:32]]) == (END,)


def test_a_real_tokenizer_gives_the_end_id_and_spells_the_message(tokenizer):
    markers = {"thinking_start": "<issue_start>", "thinking_end": "<issue_closed>"}
    chain = Chain(GUARD | {"loop_message": LOOP_MESSAGE, **markers}, tokenizer, prompt_length=1)
    history = [*tokenizer.encode("<issue_start>"), *[500] * 32]
    while forced := chain.forced(history):
        history += forced
    said = "\n\nI am repeating myself, so I will answer now.\n<issue_closed>"
    assert tokenizer.decode(history[33:]) == said
    assert chain.forced(history + [500] * 32) == (tokenizer.eos_token_id,)


@pytest.mark.parametrize(
    ("fields", "tokenizer", "message"),
    [
        ({"loop_guard": True}, None, "loop_guard needs an end token"),
        ({"loop_guard": "maybe"}, None, 'loop_guard should be true, false or "watch"'),
        ({"loop_guard": "watch", "loop_tokens": 3}, None, "loop_tokens"),
        ({"loop_guard": "watch", "thinking_end": "a"}, None, "thinking_end needs a tokenizer"),
        ({"loop_guard": "watch", "loop_message": "a" * 513}, WORDS, "loop_message.* 512"),
        ({"loop_guard": "watch", "thinking_start": "a", "thinking_end": ""}, WORDS, "other marker"),
    ],
)
def test_refusals(fields, tokenizer, message):
    with pytest.raises(SettingsError, match=message):
        Chain(fields, tokenizer)


ENGINE = Capabilities(native=Native(after=("top_k",)), own_fields=[*NEUTRAL], runs_guard=True)


@pytest.mark.parametrize(
    ("body", "facts", "is_guarded"),
    [
        ({"tools": [{}]}, {}, True),
        ({"response_format": {"type": "json_object"}}, {}, True),
        ({}, {"takes_defaults": False}, True),
        ({"ignore_eos": True}, {}, False),
        ({"ignore_eos": True, "loop_guard": True}, {}, True),
        ({"use_beam_search": True}, {}, False),
        ({"loop_guard": False}, {}, False),
    ],
)
def test_who_gets_a_default_guard(body, facts, is_guarded):
    plan = admit(body, {"loop_guard": True}, ENGINE, Request.of(body, **facts))
    assert (plan.watch_rules() is not None) == is_guarded
    assert (plan.engine, plan.chain) == ({}, None)


def test_where_the_engine_does_not_run_it_the_chain_does_and_sampling_stays_stock():
    engine = Capabilities(own_fields=["top_k"])
    plan = admit({"top_k": 3}, {"loop_guard": True}, engine)
    assert (plan.engine, plan.chain) == ({}, Settings.load("agent"))
    with pytest.raises(SettingsError, match=r"loop_guard .* ignores its end token"):
        admit({"loop_guard": True}, {}, engine, Request(ignores_eos=True))


def test_an_engines_own_markers_come_before_the_tokenizers_and_room_counts():
    engine = Capabilities(runs_guard=True, tokenizer=WORDS, thinking_markers=((14,), (15,)))
    rules = admit(GUARD, {}, engine).watch_rules([END])
    assert isinstance(Watch(rules, [OPEN]).look(LOOP[:32]), End)
    assert [type(Watch(rules, [14], most).look(LOOP[:32])) for most in (37, 36)] == [Write, End]


def watch_for(tokenizer, prompt, fields=(), engine=(), request=(), **more):
    """With rules that have been sent to another process."""
    engine = Capabilities(runs_guard=True, tokenizer=tokenizer, **dict(engine))
    fields = {"loop_guard": True, "loop_tokens": 16, "loop_message": "ab."} | dict(fields)
    rules = admit(fields, {}, engine, Request(**dict(request))).watch_rules([END])
    return Watch(WatchRules.restore(rules.export()), prompt, **more)


def test_loop_tokens_alone_makes_it_quick_in_prose_and_thoughts_but_not_in_data(tokenizer):
    prose = tokenizer.encode(" and then she said so" * 20)
    assert watch_for(tokenizer, [1]).look(prose).at == 32
    assert watch_for(tokenizer, [1], request={"has_grammar": True}).look(prose) is GO_ON
    assert watch_for(WORDS, [OPEN]).look(LOOP) == Write(32, tuple(CLOSING))
    assert watch_for(WORDS, [7]).look(LOOP) is GO_ON


def test_a_call_within_a_thought_gets_no_closing():
    texts = [*TEXTS, "<tool_call>", "</tool_call>"]
    words = Vocabulary(texts, [END], WORDS.encode_mid_line)
    watch = watch_for(words, [OPEN], {"loop_data_tokens": 128})
    verdict = watch.look([4, texts.index("<tool_call>"), *LOOP])
    assert (type(verdict), verdict.at, verdict.part.label) == (End, 128, "tool_call")


def test_under_a_grammar_a_thought_counts_only_if_it_can_be_closed():
    grammar = {"request": {"has_grammar": True}}
    assert isinstance(watch_for(WORDS, [OPEN], **grammar).look(LOOP), Write)
    assert watch_for(WORDS, [OPEN], engine={"no_writing": "a mode"}, **grammar).look(LOOP) is GO_ON


def test_under_a_grammar_it_is_patient_without_a_tokenizer_too():
    watch = watch_for(None, [7], {"loop_data_tokens": 200}, request={"has_grammar": True})
    assert watch.look(LOOP).at == 224


@pytest.mark.parametrize(
    ("prompt", "min_tokens", "event"),
    [
        ([7], 0, Event("end", "loop_guard", 64, "answer", "patient", 64)),
        ([7], 70, Event("end", "loop_guard", 70, "answer", "patient", 70)),
        ([OPEN], 0, Event("close", "loop_guard", 32, "thought", "quick", 22)),
    ],
)
def test_an_event_has_the_rule_and_the_repeated_tokens(prompt, min_tokens, event):
    watch = watch_for(WORDS, prompt, {"loop_data_tokens": 64}, min_tokens=min_tokens)
    if isinstance(verdict := watch.look(LOOP), Write):
        watch.written(verdict)
    assert watch.take_events() == [event]


def test_a_marker_is_found_far_back_and_across_blocks():
    markers = {"thinking_start": "kl", "thinking_end": "lk"}
    filler = random.Random(0).choices(range(4, 8), k=4095)
    for prompt, forced in [([14, 15, *filler], 4), ([14, 15, 7, 15, 14, *filler], END)]:
        assert chain_for(prompt, **markers).forced(prompt + LOOP[:32]) == (forced,)


def test_a_closing_with_a_token_that_the_model_lacks_is_refused():
    engine = Capabilities(runs_guard=True, tokenizer=WORDS, vocab_size=15)
    with pytest.raises(SettingsError, match=r"loop_message .* the model lacks"):
        admit(GUARD | {"loop_message": "l"}, {}, engine)


def test_a_mode_without_the_guard_skips_a_default_and_refuses_a_request():
    engine = Capabilities(runs_guard=True, no_guard="rewinds")
    with pytest.warns(UserWarning, match="loop_guard has no effect"):
        assert admit({}, GUARD, engine).watch_rules() is None
    with pytest.raises(SettingsError, match="loop_guard cannot be used with rewinds"):
        admit(GUARD, {}, engine)


@pytest.mark.parametrize("mask", [-1e9, torch.finfo(torch.float32).min])
def test_a_finite_mask_counts_too(mask):
    logits = torch.tensor([mask, *[0] * 15])
    assert torch.equal(apply(logits[None], [[7, *LOOP[:32]]], [chain_for([7])])[0], logits)
