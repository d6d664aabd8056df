"""A request's part, retry and state, on each path that keeps requests in slots."""

import math
import random
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch

from samplerkit import Chain, apply
from samplerkit.engine import Vocabulary
from samplerkit.runtime import self_test
from samplerkit.runtime.batched import table_pool
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.host_slots import HostSlots
from samplerkit.runtime.slots import StepRows
from tests.core.paths import KERNEL_DEVICE, assert_same, on_kernels, run_row
from tests.support import definitions
from tests.support.mapped_memory import MappedMemory
from tests.support.reply_definition import part_after, settings_in, with_answer_ensured

TEXTS = ["<eos>", "<think>", "</think>", "<tool_call>", "</tool_call>", " ", *"abcdef"]
EOS, THINK, THOUGHT_END, CALL, CALL_END, SPACE, A, B = range(8)
VOCABULARY = Vocabulary(TEXTS, [EOS], lambda _: [])
MIROSTAT = {"mirostat_mode": 2, "mirostat_tau": 1.5, "mirostat_eta": 0.8}
ADAPTIVE_P = {"adaptive_target": 0.3, "adaptive_decay": 0.4}


class Engine:
    def __init__(self, path, most_drafts=0, context=1500):
        self.device = "cpu" if path == "host" else KERNEL_DEVICE
        self.tokens = torch.zeros((3, context), dtype=torch.int32, device=self.device)
        more = () if path == "host" else (len(TEXTS), most_drafts, MappedMemory(self.device))
        kind = HostSlots if path == "host" else DeviceSlots
        self.slots = kind(self.tokens, self.tokens[:, 0].clone(), *more)

    def step(self, requests):
        """Takes each slot's history and drafts. Returns each row's slot, history and logits."""
        rows = []
        for slot, (history, drafts) in requests.items():
            self.tokens[slot, : len(history)] = torch.tensor(history)
            rows += [(slot, history + drafts[:count], count) for count in range(len(drafts) + 1)]
        columns = [[slot, len(ids) - 1, ids[-1], count] for slot, ids, count in rows]
        logits = torch.tensor([model(ids) for _, ids, _ in rows], device=self.device)
        bounds = np.array([len(history) for history, _ in requests.values()])
        on_device = torch.tensor(columns, device=self.device).T.contiguous()
        self.slots.apply(logits, StepRows(np.array([*requests]), *on_device, bounds))
        return [(slot, ids, row) for (slot, ids, _), row in zip(rows, logits.cpu(), strict=True)]

    def row(self, history, slot=0):
        return self.step({slot: (history, [])})[0][2]


def model(history):
    rng = random.Random(str(history[-3:]) + str(len(history)))
    return [rng.gauss(0, 2) for _ in TEXTS]


@pytest.fixture(params=["host", "torch", pytest.param("kernels", marks=pytest.mark.triton)])
def path(request):
    without_kernels = patch.object(self_test, "kernels_work", lambda *_: False)
    with {"kernels": on_kernels(), "torch": without_kernels}.get(request.param, nullcontext()):
        yield request.param


def defined(settings, prompt_length, history):
    texts = [TEXTS[token] for token in history]
    part = part_after(texts[:prompt_length], texts[prompt_length:])
    own, logits = settings_in(part, settings), model(history)
    if own.pop("ensure_answer", False) and part == "thought":
        logits = with_answer_ensured(logits, [EOS], THOUGHT_END)
    return part, definitions.Request(own, prompt_length)(logits, history)


BY_PART = [
    {"temperature": 0.5, "in_thought": {"top_k": 3}, "in_tool_call": {"temperature": 0}},
    {"ensure_answer": True},
    {"ensure_answer": True, "min_p": 0.1, "post_thinking": {"min_p": 0, "temperature": 2}},
    {"top_k": 5},
]


@pytest.mark.parametrize("seed", range(3))
def test_each_draft_has_the_settings_of_its_part(path, seed):
    rng, engine, running, parts = random.Random(seed), Engine(path, most_drafts=2), {}, set()

    def some(count):
        return rng.choices(range(B + 1), [1, 3, 2, 2, 2, 2, 2, 2], k=count)

    for _ in range(12):
        for slot in range(3):
            if slot not in running or rng.random() < 0.2:
                # The last turn and its marker may lie blocks before the prompt's end.
                prompt = some(4) + [THINK] * rng.randint(0, 1) + [A] * rng.choice([0, 0, 700])
                settings = rng.choice(BY_PART)
                running[slot] = settings, len(prompt), prompt + some(rng.choice([0, 0, 3]))
                engine.slots.assign(slot, Chain(settings, VOCABULARY, len(prompt), [EOS]))
        present = rng.sample([*running], rng.randint(2, 3))
        requests = {slot: (running[slot][2], some(rng.randint(0, 2))) for slot in present}
        for slot, history, logits in engine.step(requests):
            part, expected = defined(*running[slot][:2], history)
            assert_same(logits, expected)
            parts.add(part)
        for slot in present:
            running[slot][2].extend(some(1) + [SPACE] * rng.choice([0, 0, 0, 0, 300]))
            del running[slot][2][1400:]
    assert parts == {"thought", "answer", "tool_call"}


def test_a_marker_of_several_tokens_is_followed_and_ensured(path):
    spelt = Vocabulary(TEXTS, [EOS], lambda text: [TEXTS.index(it) for it in text if it in TEXTS])
    settings = {"thinking_start": "fe", "thinking_end": "ab", "ensure_answer": True}
    engine, prompt = Engine(path), [TEXTS.index("f"), TEXTS.index("e")]
    engine.slots.assign(0, Chain(settings, spelt, 2, [EOS]))
    for reply, marker in [([], A), ([A], B), ([A, A], B), ([A, A, B], None)]:
        given = model(prompt + reply)
        expected = given if marker is None else with_answer_ensured(given, [EOS], marker)
        assert_same(engine.row(prompt + reply), expected)


def test_through_apply_the_part_follows_any_change_of_the_history():
    settings = BY_PART[0]
    chain, long = Chain(settings, VOCABULARY, 1), [A] * 300
    for history in [
        [THINK, *long],
        [THINK, *long, THOUGHT_END, *long],
        [THINK, *long, B, *long],
        [THINK, CALL, *long, *long],
        [A, *long],
        [THINK],
    ]:
        actual = apply(torch.tensor([model(history)]), [history], [chain])[0]
        assert_same(actual, defined(settings, 1, history)[1])


@pytest.mark.parametrize(
    ("banned", "masked"),
    [([A, B, A, -1, 10**6], {A, B}), (range(1, len(TEXTS)), range(1, 12)), (range(400), ())],
)
def test_a_retry_bans_only_at_its_length_and_leaves_a_live_token(path, banned, masked):
    engine, chain = Engine(path, most_drafts=2), Chain({}, prompt_length=1)
    chain.retry = np.array([3, *banned], np.int32)
    engine.slots.assign(0, chain)
    for _, history, logits in engine.step({0: ([A, B], [A, B])}):
        bans = masked if len(history) == 3 else ()
        given = enumerate(model(history))
        assert_same(logits, [-math.inf if token in bans else logit for token, logit in given])


@pytest.mark.parametrize("path", ["torch"], indirect=True)
def test_a_neighbours_tables_may_move_when_a_request_is_admitted(path, monkeypatch):
    monkeypatch.setattr(table_pool, "_MOST_UNUSED", 0)
    engine, settings = Engine(path), {"repetition_penalty": 2}
    for token in (A, B, A, SPACE):
        chain = Chain({}, prompt_length=1)
        chain.retry = np.array([2, token], np.int32)
        engine.slots.assign(1, chain)
        engine.row([A, A], slot=1)
        if engine.slots.chains[0] is None:
            engine.slots.assign(0, Chain(settings, VOCABULARY))
        expected = definitions.Request(settings)(model([THINK, B]), [B])
        assert_same(engine.row([THINK, B]), expected)


def test_a_chain_that_has_failed_gets_only_its_end_token(path):
    engine, chain = Engine(path), Chain({"top_k": 3}, end_ids=[EOS])
    chain.fail("a step", ValueError())
    engine.slots.assign(0, chain)
    engine.slots.assign(1, Chain({"top_k": 3}))
    failed, other = (row.isfinite() for _, _, row in engine.step({0: ([A], []), 1: ([A], [])}))
    assert (failed.nonzero().tolist(), other.sum()) == ([[EOS]], 3)


@pytest.mark.parametrize("settings", [MIROSTAT, ADAPTIVE_P], ids=["mirostat", "adaptive_p"])
@pytest.mark.parametrize("reassigns", [False, True])
@pytest.mark.parametrize(("dropped", "written"), [(12, 0), (0, 12), (3, 12), (2, 2), (1, 0)])
def test_the_state_is_that_of_the_draws_which_the_history_still_has(
    path, settings, reassigns, dropped, written
):
    engine, rng, history, slot = Engine(path), random.Random(0), [A, B], 0
    chain = Chain(settings, prompt_length=2)
    engine.slots.assign(slot, chain)
    for _ in range(14):
        history += rng.choices(range(len(TEXTS)), engine.row(history).softmax(0).tolist())
    engine.tokens[slot, len(history) - 1] = history[-1]
    history = history[: len(history) - dropped]
    plain = definitions.Request(settings)
    # A draw counts once a call has seen it as the newest token.
    for length in range(2, len(history) + bool(dropped and written)):
        plain(model(history[:length]), history[:length])
    if written:
        # The first differs from any draw. None of them moves the state.
        history += [-5, *[int(np.argmax(plain.earlier_p))] * (written - 1)]
        plain.settings = settings | {"mirostat_eta": 0, "adaptive_decay": 1}
    if reassigns:
        engine.slots.assign(slot := 1, chain)
    for _ in range(2):
        logits = engine.row(history, slot)
        assert_same(logits, plain(model(history), history))
        history += rng.choices(range(len(TEXTS)), logits.softmax(0).tolist())
        plain.settings = settings


@pytest.mark.parametrize(("dropped", "pattern"), [(1, "w"), (2, "w"), (3, "wkw"), (3, "wkk")])
def test_a_request_that_returns_with_other_tokens_counts_none_of_them(path, dropped, pattern):
    """In the pattern, a token is written or is kept as it was."""
    engine, history, plain = Engine(path), [A, B], definitions.Request(ADAPTIVE_P)
    chain = Chain(ADAPTIVE_P, prompt_length=2)
    engine.slots.assign(0, chain)
    for _ in range(6):
        history.append(int(engine.row(history).argmax()))
    engine.tokens[0, len(history) - 1] = history[-1]
    for length in range(2, len(history) - dropped + 1):
        plain(model(history[:length]), history[:length])
    tail = zip(history[-dropped:], pattern, strict=False)
    history[-dropped:] = [old if kind == "k" else (old + 1) % len(TEXTS) for old, kind in tail]
    engine.slots.assign(1, chain)
    plain.settings = ADAPTIVE_P | {"adaptive_decay": 1}
    assert_same(engine.row(history, slot=1), plain(model(history), history))


@pytest.mark.parametrize("path", ["torch"], indirect=True)
def test_wider_logits_leave_memory_that_can_be_assigned_outside_inference_mode(path):
    engine = Engine(path)
    engine.slots = DeviceSlots(
        engine.tokens, engine.tokens[:, 0].clone(), 4, 0, MappedMemory(engine.device)
    )
    for slot in range(2):
        engine.slots.assign(slot, Chain(MIROSTAT))
        assert_same(engine.row([A], slot), definitions.Request(MIROSTAT)(model([A]), [A]))


@pytest.mark.parametrize("path", ["host", "torch"], indirect=True)
def test_a_rewind_may_be_1024_tokens_deep(path):
    engine, history, rows = Engine(path), [A], []
    engine.slots.assign(0, Chain(MIROSTAT | {"mirostat_eta": 0.1}, prompt_length=1))
    for _ in range(1030):
        rows.append(engine.row(history))
        history.append(int(rows[-1].argmax()))
    assert_same(engine.row(history[:-1024]), rows[-1024])


def test_penalties_spare_the_markers(run):
    settings = {"repetition_penalty": 2, "presence_penalty": 1}
    history = [THINK, A, THOUGHT_END, CALL, CALL_END, EOS]
    result = run_row(run, settings, [4] * len(TEXTS), history, tokenizer=VOCABULARY)
    assert result.tolist() == [1 if token in (A, EOS) else 4 for token in range(len(TEXTS))]
