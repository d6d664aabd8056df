"""One decode step on the CPU, beside llama.cpp in the same run, with the results checked equal."""

import time
from dataclasses import dataclass

from benchmarks import workloads

# isort: split
import numpy as np
import torch

from samplerkit import Chain, apply
from tests.support.llama_cpp import TOKEN_DATA, LlamaChain

STEPS = 300


@dataclass
class Work:
    label: str
    settings: dict
    tokens: np.ndarray
    rows: int = 1
    target: float | None = None


def works():
    dry, text = workloads.dry() | {"order": ["dry"]}, workloads.text
    for name, source in [("text", text), ("loop", workloads.loop)]:
        for length in (2, 8, 32, 128):
            yield Work(f"DRY, {name}, {length}k", dry, source(length << 10), target=8)
    yield Work("DRY, text, 64 rows of 8k", dry, text(8192), rows=64, target=8)
    popular = "DRY, min-p, XTC, temperature last; 8k"
    yield Work(popular, workloads.popular(), text(8192), target=6)
    yield Work(f"{popular}, 64 rows", workloads.popular(), text(8192), rows=64, target=4)
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0}
    for label, settings, order, target in [
        ("top-p 0.95", {"top_p": 0.95}, "top_p", 3),
        ("typical 0.9", {"typical_p": 0.9}, "typical", 8),
        ("top-n-sigma 1", {"top_n_sigma": 1}, "top_n_sigma", 8),
        (
            "top-k 40, top-p, min-p",
            {"top_k": 40, "top_p": 0.95, "min_p": 0.05},
            "top_k top_p min_p",
            1,
        ),
        ("penalties, 8k", penalties, "penalties", None),
        ("temperature", {"temperature": 0.8}, "temperature", None),
        ("min-p", {"min_p": 0.05}, "min_p", None),
        ("XTC", {"xtc_probability": 1, "xtc_threshold": 0.05}, "xtc", None),
    ]:
        yield Work(label, settings | {"order": order.split()}, text(8192), target=target)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def check_equal(ours, theirs, given, settings):
    # The peers lack our two caps on DRY's penalty. Float32 running sums also move the edge of a
    # cut that keeps thousands of tokens.
    cap = 1e4
    if "dry_base" in settings:
        cap = min(cap, settings["dry_multiplier"] * settings["dry_base"] ** 256)
    both = np.isfinite(ours) & np.isfinite(theirs)
    assert (np.isfinite(ours) != np.isfinite(theirs)).sum() <= both.sum() // 20
    np.testing.assert_allclose(ours[both], np.maximum(theirs, given - cap)[both], 1e-4, 1e-4)


def take_turns(work, given, steps, as_lists):
    """The seconds of each of the history's last steps: llama.cpp's, then ours.

    Each side gets fresh logits, as from a model, and finds the caches as the other left them.
    """
    tokens = np.array([np.roll(work.tokens, 97 * row) for row in range(work.rows)])
    lists = tokens[:, :-steps].tolist()
    peers = [LlamaChain(work.settings, context=tokens.shape[1]) for _ in tokens]
    for peer, history in zip(peers, lists, strict=True):
        peer.accept(history)
    chains = [Chain(work.settings) for _ in tokens]
    tables, logits = np.zeros(given.shape, TOKEN_DATA), torch.empty(given.shape)
    for length in range(tokens.shape[1] - steps, tokens.shape[1]):
        for peer, row, table in zip(peers, given, tables, strict=True):
            peer.load(row, table)
        theirs = sum(timed(peer.apply) for peer in peers)
        histories = lists if as_lists else torch.from_numpy(tokens[:, :length])
        logits.numpy()[:] = given
        yield theirs, timed(apply, logits, histories, chains, inplace=True)
        if length % 10 == 0:
            check_equal(logits[-1].numpy(), peers[-1].logits(), given[-1], work.settings)
        for peer, history, token in zip(peers, lists, tokens[:, length].tolist(), strict=True):
            peer.accept([token])
            history.append(token)


def measure(work, exponent, steps, as_lists=False):
    """The median step of llama.cpp and of ours, in seconds a row."""
    given = workloads.zipf_logits(work.rows, exponent)
    return np.median([*take_turns(work, given, steps, as_lists)], axis=0) / work.rows


def main(options):
    print(f"{workloads.hardware()}; Zipf exponent {options.zipf}; µs a row\n")
    print("| Work | llama.cpp | samplerkit | Times faster | Target | With lists |")
    print("|---|--:|--:|--:|--:|--:|")
    for work in works():
        if options.only in work.label:
            steps = STEPS if work.rows == 1 else STEPS // 10
            theirs, ours = measure(work, options.zipf, steps)
            with_lists = np.divide(*measure(work, options.zipf, steps, as_lists=True))
            print(
                f"| {work.label} | {theirs * 1e6:.0f} | {ours * 1e6:.0f} | {theirs / ours:.1f} "
                f"| {work.target or ''} | {with_lists:.1f} |"
            )
