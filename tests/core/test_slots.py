"""Both slot tables under a small model of an engine that moves, pauses and speculates."""

import random
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pytest
import torch

from samplerkit import Chain
from samplerkit.runtime import self_test
from samplerkit.runtime.batched import history_cache, table_pool
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.host_slots import HostSlots
from samplerkit.runtime.slots import StepRows
from tests.core.paths import KERNEL_DEVICE, assert_same, on_kernels
from tests.core.strategies import STATEFUL, VOCAB, choose, random_logits, random_settings
from tests.support import definitions
from tests.support.mapped_memory import MappedMemory

SLOTS, LENGTH = 3, 64


@dataclass
class Job:
    key: str
    plain: definitions.Request
    tokens: list
    embedded: np.ndarray | None

    def chain(self):
        chain = Chain(self.plain.settings, prompt_length=self.plain.prompt_length)
        chain.id, chain.embedded = self.key, self.embedded
        return chain if chain.steps else None

    def history(self, drafts):
        embedded = [] if self.embedded is None else np.flatnonzero(self.embedded)
        return [-1 if at in embedded else token for at, token in enumerate(self.tokens)] + drafts


class Engine:
    def __init__(self, kind, rng, most_drafts, is_old=False):
        """An old engine has int32 slots, and no bounds on the lengths."""
        self.rng, self.most_drafts, self.is_old = rng, most_drafts, is_old
        self.device = KERNEL_DEVICE if kind is DeviceSlots else "cpu"
        self.tokens = torch.zeros((SLOTS, LENGTH), dtype=torch.int32, device=self.device)
        self.lengths = self.tokens[:, 0].clone()
        # With drafts, the logits are also wider than the engine said.
        more = (VOCAB - most_drafts, most_drafts, MappedMemory(self.device))
        self.slots = kind(self.tokens, self.lengths, *(more if kind is DeviceSlots else ()))
        self.running, self.waiting = {}, [self.new_job(number) for number in range(5)]

    def new_job(self, number):
        rng, prompt = self.rng, self.rng.choices(range(3), k=9)
        settings = random_settings(rng) | {"dry_multiplier": 0.2, "dry_allowed_length": 1}
        settings["dry_breaker_ids"] = [[], [1], [2]][number % 3]
        settings |= {} if self.most_drafts else choose(rng, rng.choice([*STATEFUL, {}]))
        embedded = np.array(rng.choices([False, False, True], k=9)) if number == 1 else None
        return Job(
            str(number), definitions.Request(settings if number else {}, 9), prompt, embedded
        )

    def schedule(self):
        for slot in [slot for slot in self.running if self.rng.random() < 0.3]:
            self.waiting.insert(self.rng.randint(0, 2), self.running.pop(slot))
        free = self.rng.sample([*set(range(SLOTS)) - set(self.running)], SLOTS - len(self.running))
        for slot in free:
            self.running[slot] = self.waiting.pop(0)
            self.slots.assign(slot, self.running[slot].chain())
        for slot in free:
            self.write(slot)

    def write(self, slot):
        tokens = self.running[slot].tokens
        self.tokens[slot, : len(tokens)], self.lengths[slot] = torch.tensor(tokens), len(tokens)

    def step(self):
        rng, rows = self.rng, []
        # A rank that shares the sampling sees only some of the requests.
        present = rng.sample([*self.running], rng.choice([2, 3, 3]))
        for slot in present:
            job = self.running[slot]
            if rng.random() < 0.2:
                rows.append((slot, rng.randrange(len(job.tokens) - 1), 0, 0, None))
                continue
            drafts = rng.choices([0, 1, 2, -1], k=rng.randint(0, self.most_drafts))
            for number, fed in enumerate([job.tokens[-1], *drafts]):
                rows.append((slot, len(job.tokens) - 1 + number, fed, number, drafts[:number]))
        *columns, _ = zip(*rows, strict=True)
        slots, positions, fed, numbers = (torch.tensor(c, device=self.device) for c in columns)
        given = torch.tensor([random_logits(rng) for _ in rows])
        logits = given.to(self.device, copy=True)
        bounds = np.array([len(self.running[slot].tokens) for slot in present])
        slots, bounds = (slots.int(), None) if self.is_old else (slots, bounds)
        self.slots.apply(
            logits, StepRows(np.array(present), slots, positions, fed.int(), numbers.int(), bounds)
        )

        drawn = {}
        for (slot, *_, drafts), before, after in zip(rows, given, logits.cpu(), strict=True):
            if drafts is not None:
                job = self.running[slot]
                assert_same(after, job.plain(before.tolist(), job.history(drafts)))
                drawn[slot] = rng.choices(range(VOCAB), after.softmax(0).tolist())
        for slot, token in drawn.items():
            self.running[slot].tokens += rng.choices(range(3), k=2) if self.most_drafts else token
            self.write(slot)


def play(kind, seed, most_drafts, steps=14, **options):
    engine = Engine(kind, random.Random(seed), most_drafts, **options)
    for _ in range(steps):
        engine.schedule()
        engine.step()
    return engine.slots


SCENES = [(0, 0), (1, 0), (2, 0), (3, 2)]


@pytest.mark.parametrize(("seed", "most_drafts"), SCENES)
def test_each_request_gets_its_definition_on_the_host(seed, most_drafts):
    play(HostSlots, seed, most_drafts)


@pytest.mark.triton
@pytest.mark.parametrize(("seed", "most_drafts"), SCENES)
def test_and_on_the_kernels(seed, most_drafts):
    with on_kernels():
        play(DeviceSlots, seed, most_drafts, is_old=seed == 1)


@pytest.mark.triton
@pytest.mark.parametrize(("seed", "most_drafts"), SCENES)
def test_and_in_plain_torch_where_the_kernels_failed_their_test(seed, most_drafts):
    with (
        patch.object(self_test, "kernels_work", lambda *_: False),
        patch("samplerkit.runtime.batched.launches.SCRATCH_BYTES", 16_000),
        patch.object(table_pool, "POOL_BYTES", 4 * 22),
    ):
        play(DeviceSlots, seed, most_drafts, is_old=seed == 1)


@pytest.mark.triton
def test_and_when_histories_tables_and_scratch_outgrow_their_room():
    with (
        on_kernels(SCRATCH_BYTES=1000),
        patch.multiple(history_cache, CACHE_BYTES=4 * 30, _LEAST_SPARE=0),
        patch.object(table_pool, "POOL_BYTES", 4 * 22),
    ):
        slots = play(DeviceSlots, 4, 1, steps=8)
    assert slots._pool.spilled is not slots._pool.resident
