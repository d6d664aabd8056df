"""Both slot tables under a small model of an engine that moves, pauses and speculates."""

import random
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pytest
import torch

from samplerkit import Chain
from samplerkit.runtime.batched import batch
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.host_slots import HostSlots
from samplerkit.runtime.slots import StepRows
from tests.core.paths import KERNEL_DEVICE, assert_same
from tests.core.strategies import STATEFUL, VOCAB, choose, random_logits, random_settings
from tests.support import definitions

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
    def __init__(self, kind, rng, most_drafts):
        self.rng, self.most_drafts = rng, most_drafts
        self.device = KERNEL_DEVICE if kind is DeviceSlots else "cpu"
        self.tokens = torch.zeros((SLOTS, LENGTH), dtype=torch.int32, device=self.device)
        self.lengths = self.tokens[:, 0].clone()
        # With drafts, the logits are also wider than the engine said.
        more = (self.tokens.clone(), VOCAB - most_drafts, most_drafts, not most_drafts)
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
        self.slots.apply(
            logits, StepRows(np.array(present), slots, positions, fed.int(), numbers.int())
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


@pytest.mark.parametrize("kind", [HostSlots, pytest.param(DeviceSlots, marks=pytest.mark.triton)])
@pytest.mark.parametrize(("seed", "most_drafts"), [(0, 0), (1, 0), (2, 0), (3, 2)])
def test_each_request_gets_its_definition(kind, seed, most_drafts):
    with patch.object(batch, "CHUNK_LOGITS", 2 * VOCAB), np.errstate(all="ignore"):
        engine = Engine(kind, random.Random(seed), most_drafts)
        for _ in range(14):
            engine.schedule()
            engine.step()
