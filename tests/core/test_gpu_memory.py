"""What the slot table holds on a GPU, counted on fake tensors at the size of a large server."""

import numpy as np
import pytest
import torch

from samplerkit import Chain
from samplerkit.backends.layout import CAPACITY, COPY, PLACE_WIDTH
from samplerkit.runtime.batched import history_cache, table_pool
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.slots import StepRows
from tests.core.fake_cuda import Recorder, fake_cuda, host_memory
from tests.core.test_without_gpu import every_step

MIB, VOCAB, CONTEXT = 1 << 20, 128_256, 1 << 17
CPU = torch.device("cpu")


class Server:
    def __init__(self, device, slots, context=CONTEXT):
        self.tokens = torch.zeros((slots, context), dtype=torch.int32, device=device)
        self.ints = torch.zeros(slots, dtype=torch.int32, device=device)
        self.logits, self.longs = torch.zeros((slots, VOCAB), device=device), self.ints.long()
        self.host_memory = host_memory(device)

    def start(self, is_profiled):
        self.slots = DeviceSlots(self.tokens, self.ints, VOCAB, 0, self.host_memory, is_profiled)

    def step(self, rows=None):
        rows = rows or len(self.ints)
        logits, longs, ints = (t.narrow(0, 0, rows) for t in (self.logits, self.longs, self.ints))
        bounds = np.full(rows, self.tokens.shape[1])
        self.slots.apply(logits, StepRows(np.arange(rows), longs, longs, ints, ints, bounds))


@pytest.mark.parametrize(("slots", "context"), [(1, 512), (1024, CONTEXT), (4096, 1 << 20)])
def test_an_unused_server_holds_at_most_32_mib(slots, context):
    with fake_cuda() as device:
        server = Server(device, slots, context)
        with Recorder() as recorder:
            server.start(is_profiled=True)
            server.step()
    assert 0 < recorder.held <= 32 * MIB


@pytest.mark.triton
@pytest.mark.parametrize("is_profiled", [True, False])
def test_full_use_takes_no_more_than_the_engine_saw_at_start(is_profiled):
    chains = every_step(1024)
    for number, chain in enumerate(chains[:40]):
        chain.tables = {"dry": np.full(1 << 18, number, np.int32)}
    with fake_cuda() as device:
        server = Server(device, len(chains))
        with Recorder() as recorder:
            server.start(is_profiled)
            server.step()
            seen, lasting = recorder.peak if is_profiled else recorder.held, recorder.held
            recorder.peak = 0
            for slot, chain in enumerate(chains):
                server.slots.assign(slot, chain)
            server.step()
            for slot in range(0, len(chains), 16):
                server.slots.assign(slot, None)
            server.step()
    assert 64 * MIB < recorder.peak <= seen
    assert recorder.held <= min(lasting, 32 * MIB)


@pytest.mark.parametrize(
    "settings",
    [
        {"top_p": 0.9},
        {"typical_p": 0.9},
        {"tfs": 0.9},
        {"xtc_probability": 1},
        {"adaptive_target": 0.3},
        {"repetition_penalty": 1.1},
        {"no_repeat_ngram_size": 2},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_nor_does_a_step_in_plain_torch(settings, monkeypatch):
    monkeypatch.setattr("samplerkit.runtime.batched.launches.has_triton", lambda _: False)
    with fake_cuda() as device:
        server = Server(device, 13)
        with Recorder() as recorder:
            server.start(is_profiled=True)
            server.step()
            seen, recorder.peak = recorder.peak, 0
            for slot in range(13):
                server.slots.assign(slot, Chain(settings))
            server.step()
    assert 32 * MIB < recorder.peak <= seen


def test_the_cache_goes_to_the_requests_that_run_however_long_the_context_may_be():
    places = np.zeros((1024, PLACE_WIDTH), np.int64)
    cache = history_cache.HistoryCache(places, CPU)
    for first in range(0, 1024, 256):
        running = np.arange(first, first + 256)
        for length, moves in [(8000, True), (8100, False), (12_000, True)]:
            assert cache.make_room(running, np.full(256, length)) == moves
            starts, capacities = places[running, COPY], places[running, CAPACITY]
            assert (capacities >= length).all()
            assert (starts + capacities <= [*starts[1:], len(cache.words)]).all()


@pytest.mark.parametrize("most_unused", [2, 4096])
def test_tables_stay_whole_as_they_come_go_and_overflow(monkeypatch, most_unused):
    monkeypatch.setattr(table_pool, "_MOST_UNUSED", most_unused)
    monkeypatch.setattr(table_pool, "POOL_BYTES", 4 * 100)
    rng, made = np.random.default_rng(0), []

    def host_memory(words):
        made.append(words)
        return torch.zeros(words, dtype=torch.int32)

    pool, live = table_pool.TablePool(CPU, host_memory), []
    for _ in range(300):
        live = [table for table in live if rng.random() < 0.8]
        live.append(rng.integers(1, 99, rng.integers(1, 60), np.int32))
        starts = pool.place({id(table): table for table in live})
        assert len(starts) <= len(live) + most_unused + 1
        words = torch.cat([pool.resident, pool.spilled]).numpy()
        assert not words[: len(table_pool.NO_TABLE)].any()
        for table in live:
            assert np.array_equal(words[starts[id(table)] :][: len(table)], table)
    assert 0 < sum(made) < 5000
