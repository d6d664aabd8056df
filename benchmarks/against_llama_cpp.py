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
# What llama.cpp runs between our steps when it cannot do the same work.
OTHER_WORK = {"min_p": 0.05, "order": ["min_p"]}


@dataclass
class Work:
    label: str
    settings: dict
    tokens: np.ndarray
    rows: int = 1
    target: float | None = None
    has_peer: bool = True
    tokenizer: object = None


def works():
    dry, text = workloads.dry() | {"order": ["dry"]}, workloads.text
    for name, source in [("text", text), ("loop", workloads.loop)]:
        for length in (2, 8, 32, 128):
            yield Work(f"DRY, {name}, {length}k", dry, source(length << 10), target=8)
    yield Work("DRY, text, 64 rows of 8k", dry, text(8192), rows=64, target=8)
    yield Work("DRY, loop, 128k, base 1.01", dry | {"dry_base": 1.01}, workloads.loop(128 << 10))
    breakers = [f"{'=' * n}x".ljust(256, "=") for n in range(64, 128)]
    yield Work(
        "DRY, loop, 8k, 64 breakers that nearly match",
        {"dry_multiplier": 0.8, "dry_base": 1.01, "dry_sequence_breakers": breakers},
        np.resize(workloads.encode("=" * 256)[:1], 8192),
        has_peer=False,
        tokenizer=workloads.tokenizer(),
    )
    popular = "DRY, min-p, XTC, temperature last; 8k"
    yield Work(popular, workloads.popular(), text(8192), target=6)
    yield Work(f"{popular}, 64 rows", workloads.popular(), text(8192), rows=64, target=4)
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0}
    mirostat = {"mirostat_mode": 2, "mirostat_tau": 3, "mirostat_eta": 0.1}
    adaptive = {"adaptive_target": 0.3, "adaptive_decay": 0.9}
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
        ("mirostat, tau 3", mirostat, "mirostat", None),
        ("min-p, adaptive-p", adaptive | {"min_p": 0.05}, "min_p adaptive_p", None),
    ]:
        yield Work(label, settings | {"order": order.split()}, text(8192), target=target)
    # On a whole row, llama.cpp's float32 sum is too far off for the results to be checked equal.
    yield Work("adaptive-p", adaptive, text(8192), has_peer=False)
    yield Work("tfs 0.95", {"tfs": 0.95}, text(8192), has_peer=False)
    yield Work("top-k 40, tfs", {"top_k": 40, "tfs": 0.95}, text(8192), has_peer=False)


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
    peer_settings = work.settings if work.has_peer else OTHER_WORK
    peers = [LlamaChain(peer_settings, context=tokens.shape[1]) for _ in tokens]
    for peer, history in zip(peers, lists, strict=True):
        peer.accept(history)
    chains = [Chain(work.settings, work.tokenizer) for _ in tokens]
    tables, logits = np.zeros(given.shape, TOKEN_DATA), torch.empty(given.shape)
    for length in range(tokens.shape[1] - steps, tokens.shape[1]):
        for peer, row, table in zip(peers, given, tables, strict=True):
            peer.load(row, table)
        theirs = sum(timed(peer.apply) for peer in peers)
        histories = lists if as_lists else torch.from_numpy(tokens[:, :length])
        logits.numpy()[:] = given
        yield theirs, timed(apply, logits, histories, chains, inplace=True)
        if work.has_peer and length % 10 == 0:
            check_equal(logits[-1].numpy(), peers[-1].logits(), given[-1], work.settings)
        for peer, history, line in zip(peers, lists, tokens, strict=True):
            # Both sides' state must follow the same draws.
            if (drawn := peer.drawn()) is not None:
                line[length] = drawn
            history.append(int(line[length]))
            peer.accept(history[-1:])


def measure(work, exponent, steps, as_lists=False):
    """The median step of llama.cpp and of ours, in seconds a row."""
    given = workloads.zipf_logits(work.rows, exponent)
    return np.median([*take_turns(work, given, steps, as_lists)], axis=0) / work.rows


def main(options):
    print(f"{workloads.hardware()}; Zipf exponent {options.zipf}; µs a row\n")
    print("| Work | llama.cpp | samplerkit | Times faster | Target | With lists |")
    print("|---|--:|--:|--:|--:|--:|")
    for work in works():
        if options.only not in work.label:
            continue
        steps = STEPS if work.rows == 1 else STEPS // 10
        theirs, ours = measure(work, options.zipf, steps)
        if not work.has_peer:
            print(f"| {work.label} | | {ours * 1e6:.0f} | | | |")
            continue
        with_lists = np.divide(*measure(work, options.zipf, steps, as_lists=True))
        print(
            f"| {work.label} | {theirs * 1e6:.0f} | {ours * 1e6:.0f} | {theirs / ours:.1f} "
            f"| {work.target or ''} | {with_lists:.1f} |"
        )
