"""Decode steps on the path that vLLM takes on a GPU, without vLLM or a tokenizer."""

from dataclasses import dataclass
from functools import cache

from benchmarks import workloads

# isort: split
import numpy as np
import torch

from benchmarks.gpu_real_rows import real_rows
from samplerkit import Chain
from samplerkit.engine import Vocabulary
from samplerkit.engine.worker import DeviceSlots, StepRows
from tests.support.mapped_memory import MappedMemory

DRY = {"dry_multiplier": 0.8}
POPULAR = DRY | workloads.POPULAR | {"temperature_last": True}
TOP_P = {"top_p": 0.95}
LETTERS = "abcdefghi"


@dataclass
class Work:
    label: str
    settings: dict
    history: np.ndarray
    # Of the Zipf-shaped logits; or None for those that a model gave, which are narrower.
    exponent: float | None = 1.5


def loop(length):
    return np.resize(np.arange(1000, 1011), length)


def usual_works():
    history = loop(8192)
    return [
        Work("DRY", DRY, history),
        Work("DRY, min-p, XTC, temperature last", POPULAR, history),
        Work("The same, temperature first", POPULAR | {"temperature_last": False}, history),
        Work("The same with a repetition penalty", POPULAR | {"repetition_penalty": 1.1}, history),
        Work("top-p 0.95", TOP_P, history),
        Work(
            "min-p, tfs, mirostat",
            {"min_p": 0.01, "tfs": 0.95, "order": ["min_p"], "mirostat_mode": 2},
            history,
        ),
        Work("min-p, adaptive-p", {"min_p": 0.05, "adaptive_target": 0.3}, history),
        Work("top-k 3,000", {"top_k": 3000}, history),
        Work("top-p 0.95 of a flat row", TOP_P, history, 0.01),
        Work("top-p 0.95 of a long tail", TOP_P, history, 1.1),
        Work("top-p 0.95 of real rows", TOP_P, history, None),
        Work("top-p 0.95 of real rows at 1.5", TOP_P | {"temperature": 1.5}, history, None),
        Work("min-p 0.05 of real rows at 1.5", {"min_p": 0.05, "temperature": 1.5}, history, None),
        Work("tfs 0.95", {"tfs": 0.95}, history),
        Work("tfs 0.95 of real rows at 1.5", {"tfs": 0.95, "temperature": 1.5}, history, None),
    ]


def hard_works():
    slow = DRY | {"dry_base": 1.01}
    breakers = ["a" * 127 + x + y + "a" * 127 for x in LETTERS[1:] for y in LETTERS[1:]]
    run, flat = np.zeros(8192, np.int64), {"top_p": 0.95, "tfs": 0.95}
    return [
        Work("DRY that spares copies, loop of 8k", DRY | {"dry_spares_copies": True}, loop(8192)),
        Work("DRY, text of 128k", DRY, workloads.words(128 << 10)),
        Work("DRY, base 1.01, loop of 128k", slow, loop(128 << 10)),
        Work("DRY, 64 near-identical breakers", slow | {"dry_sequence_breakers": breakers}, run),
        Work("top-p and tfs of a flat row", flat, run, 0.01),
    ]


@cache
def alphabet():
    return Vocabulary(LETTERS, (), lambda text: [*map(LETTERS.index, text)])


def width_of(work):
    return real_rows().shape[1] if work.exponent is None else workloads.VOCAB


def chain_of(work):
    tokenizer = alphabet() if "dry_sequence_breakers" in work.settings else None
    return Chain(work.settings | {"seed": 0}, tokenizer)


class Server:
    """Each row has the work's settings, and its history from another start."""

    def __init__(self, work, rows, device, vocab_size=workloads.VOCAB):
        histories = np.array([np.roll(work.history, 97 * row) for row in range(rows)], np.int32)
        self._device, self._length = torch.device(device), histories.shape[1]
        self._host_memory = MappedMemory(device)
        self.tokens = self._host_memory(histories.size).view(histories.shape)
        self.tokens.copy_(torch.from_numpy(histories))
        self.given = torch.from_numpy(_logits(rows, work.exponent, vocab_size)).to(device)
        vocab_size = self.given.shape[1]
        self._zeros = torch.zeros(rows, dtype=torch.int32, device=device)
        self.slots = DeviceSlots(self.tokens, self._zeros, vocab_size, 0, self._host_memory)
        for slot in range(rows):
            self.slots.assign(slot, chain_of(work))

    def rows(self, to_go):
        """The step that comes so many tokens before the histories' end."""
        length, count = self._length - to_go, len(self.tokens)
        slots, fed = torch.arange(count, device=self._device), self.tokens[:, length - 1].clone()
        positions, bounds = torch.full_like(slots, length - 1), np.full(count, length)
        return StepRows(np.arange(count), slots, positions, fed, self._zeros, bounds)

    def apply(self, logits, rows):
        self.slots.apply(logits, rows)


@cache
def _logits(rows, exponent, vocab_size):
    if exponent is None:
        return real_rows()[np.arange(rows) % len(real_rows()), :vocab_size].copy()
    return workloads.zipf_logits(rows, exponent, vocab_size)
