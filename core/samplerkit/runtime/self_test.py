"""Before a device's kernels serve, they must agree with plain torch on a small fixed batch."""

import logging
import string
import time
from functools import cache
from typing import Any

import numpy as np
import torch

from samplerkit.arrays import Floats
from samplerkit.backends.plain.transfer import upload
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.chains import make_batch, run_batch
from samplerkit.runtime.batched.slots import BatchedSlots
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.slots import StepRows
from samplerkit.steps.registry import registry
from samplerkit.text.vocabulary import Vocabulary

logger = logging.getLogger("samplerkit")

COMMON_VOCAB_SIZE = 128_256
_LETTERS = string.ascii_lowercase
# Each call adds a token, and the second shows whether a stateful step has followed the first.
_HISTORY = ([0, 1, 2, 3, 4, 0, 1, 2, 5] * 6)[:-1]
_PROMPT_LENGTH = 4
# The unlikely tokens take so many values. With equal ones, rounding moves none across a limit.
_LEVELS, _FEW_LEVELS = 97, 2
# Beyond each step alone: DRY's other forms, steps on a list, and a cut that keeps a whole row.
_CHAINS: list[dict[str, Any]] = [
    {"dry_multiplier": 0.8, "dry_sequence_breakers": ["ea"], "min_p": 0.01, "xtc_probability": 1},
    {"dry_multiplier": 0.8, "dry_base": 1.05, "dry_spares_copies": True},
    {"temperature": 1.5, "top_k": 20, "tfs": 0.9, "mirostat_mode": 2, "mirostat_tau": 1.3},
    {"top_p": 0.9, "dynatemp_high": 2, "smoothing_factor": 0.1, "temperature_last": True},
    {"min_p": 0.01, "top_n_sigma": 1, "order": ["min_p"], "adaptive_target": 0.3},
    {"temperature": 1000, "min_p": 0.5},
]
_IN_SLOTS: list[dict[str, Any]] = [
    {"in_thought": {"temperature": 2}, "ensure_answer": True},
    {"mirostat_mode": 2, "mirostat_tau": 1.3, "mirostat_eta": 1},
]
_THOUGHT_START, _THOUGHT_END = 6, 7


def examples() -> list[dict[str, Any]]:
    """Settings for each built-in step that works on the logits."""
    return [{**step.example} for step in registry().steps if step.is_builtin]


def chain_of(settings: dict[str, Any]) -> Chain:
    # With this seed, XTC's coin falls both ways.
    return Chain(settings | {"seed": 2}, _alphabet(), _PROMPT_LENGTH)


@cache
def kernels_work(device: torch.device, vocab_size: int) -> bool:
    """Compiles them too, so that no request waits for that."""
    if not launches.has_triton(device):
        return False
    if fault := find_fault(device, vocab_size):
        message = "samplerkit serves from plain torch on %s, which is slower. Its kernels %s"
        logger.error(message, device_name(device), fault)
    return fault is None


def report() -> dict[str, Any] | None:
    """For `doctor`: the test on the current GPU, if the kernels can be used there."""
    if (device := current_gpu()) is None or not launches.has_triton(device):
        return None
    start = time.perf_counter()
    fault = find_fault(device, COMMON_VOCAB_SIZE)
    return {"device": device_name(device), "fault": fault, "seconds": time.perf_counter() - start}


def current_gpu() -> torch.device | None:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


def device_name(device: torch.device) -> str:
    return (
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    )


def find_fault(device: torch.device, vocab_size: int) -> str | None:
    """What is wrong with the kernels, as the end of a sentence about them."""
    try:
        faults = [find(device, vocab_size) for find in (_fault_in_steps, _fault_in_slots)]
    except Exception as error:
        return f"failed with {_innermost(error)}"
    return next(filter(None, faults), None)


def _fault_in_steps(device: torch.device, vocab_size: int) -> str | None:
    requests, given = _batch(vocab_size)
    on_kernels, in_torch = ([*map(chain_of, requests)] for _ in range(2))
    agree = np.ones(len(requests), bool)
    # The kernels are compiled for each type of history.
    for length, dtype in [(len(_HISTORY) - 1, np.int32), (len(_HISTORY), np.int64)]:
        history = np.array([_HISTORY[:length]] * len(requests), dtype)
        actual, expected = (upload(given.copy(), device) for _ in range(2))
        make_batch(expected, history, in_torch, fuse=False).run_plain()
        run_batch(actual, upload(history, device), on_kernels, fuse=True)
        agree &= _rows_agree(actual, expected)
    return None if agree.all() else f"disagree with plain torch on {requests[agree.argmin()]}"


def _fault_in_slots(device: torch.device, vocab_size: int) -> str | None:
    """The pass before the steps: a thought that ends, a draft, a retry's ban and written tokens."""
    history = [*_HISTORY[:3], _THOUGHT_START, *_HISTORY[:6], _THOUGHT_END, *_HISTORY[:3]]
    # The first request has a second row, for a draft that ends its thought.
    slots, drafts = np.array([0, 0, 1]), np.array([0, 1, 0])
    tokens = upload(np.array([history] * len(_IN_SLOTS), np.int32), device)
    lengths = tokens.new_zeros(len(_IN_SLOTS))
    on_kernels, in_torch = (
        BatchedSlots(tokens, lengths, vocab_size, 1, tokens.new_zeros, fuse)
        for fuse in (True, False)
    )
    for each in (on_kernels, in_torch):
        for slot, settings in enumerate(_IN_SLOTS):
            chain = Chain(settings | {"seed": 2}, _marked_alphabet(), _PROMPT_LENGTH, end_ids=[1])
            chain.retry = np.array([5, 0, 2], np.int32)
            each.assign(slot, chain)
    given, agree = np.array([_logits(vocab_size)] * len(slots)), np.ones(len(slots), bool)
    for length in (4, 5, len(history)):
        fed = np.where(drafts, _THOUGHT_END, history[length - 1])
        columns = (upload(it, device) for it in (slots, length - 1 + drafts, fed, drafts))
        rows = StepRows._make([np.unique(slots), *columns, None])
        actual, expected = (upload(given.copy(), device) for _ in range(2))
        on_kernels.apply(actual, rows)
        in_torch.apply(expected, rows)
        agree &= _rows_agree(actual, expected)
    request = _IN_SLOTS[slots[agree.argmin()]]
    return None if agree.all() else f"disagree with plain torch on {request}"


def _rows_agree(actual: torch.Tensor, expected: torch.Tensor) -> Any:
    return actual.isclose(expected, rtol=1e-3, atol=1e-3).all(1).cpu().numpy()


def _batch(vocab_size: int) -> tuple[list[dict[str, Any]], Floats]:
    """Requests that between them take every path of the kernels, and a row for each."""
    deep_cuts: list[dict[str, Any]] = [
        # All that stays is marked and listed.
        {"top_k": max(vocab_size // 100, 300)},
        # Only a band round the cut's end is.
        {"temperature": 1000, "top_p": 0.5},
        {"temperature": 5, "typical_p": 0.6},
        # The second cut gathers its band without help.
        {"temperature": 1000, "top_k": vocab_size // 2, "top_p": 0.3},
        # The row is ranked by many programs.
        {"temperature": 1000, "tfs": 0.8},
    ]
    # More tokens are equal than a list holds, so one program searches and sorts the row.
    tied: list[dict[str, Any]] = [
        {"temperature": 1000, "top_p": 0.3},
        {"top_k": 100, "tfs": 0.9},
    ]
    usual = examples() + _CHAINS + deep_cuts
    rows = [_logits(vocab_size)] * len(usual) + [_logits(vocab_size, _FEW_LEVELS)] * len(tied)
    return usual + tied, np.array(rows)


def _innermost(error: BaseException) -> str:
    """Triton wraps a compiler's error once for each function that it was in."""
    return _innermost(error.__cause__) if error.__cause__ else f"{type(error).__name__}: {error}"


def _logits(vocab_size: int, levels: int = _LEVELS) -> Floats:
    """A few likely tokens at both ends, spaced so that rounding moves none across a limit."""
    tokens = np.arange(vocab_size)
    ranks = np.minimum(2 * tokens, 2 * tokens[::-1] + 1)
    likely, unlikely = 5 - 0.37 * ranks - 0.3 * np.log1p(ranks), -25 - tokens % levels / 10
    return np.where(ranks < 64, likely, unlikely).astype(np.float32)


@cache
def _alphabet() -> Vocabulary:
    return Vocabulary(_LETTERS, (), lambda text: [_LETTERS.find(c) for c in text if c in _LETTERS])


@cache
def _marked_alphabet() -> Vocabulary:
    return Vocabulary([*_LETTERS[:_THOUGHT_START], "<think>", "</think>"], (), lambda _: [])
