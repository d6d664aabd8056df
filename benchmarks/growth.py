"""How time and memory grow with the history and the batch, and what admitting a request costs."""

import argparse
import tracemalloc
from statistics import median

from benchmarks import workloads

# isort: split
import numpy as np
import torch

from benchmarks.against_llama_cpp import STEPS, Work, measure, timed
from benchmarks.vllm_example import example_step
from samplerkit import Chain, apply
from samplerkit.text.breakers import text_breakers
from samplerkit.text.vocabulary import Vocabulary

LENGTHS = [1300, 4100, 13_000, 41_000, 130_000, 410_000, 1_300_000]


def peak_bytes(settings, tokens, rows=1):
    logits = torch.from_numpy(workloads.zipf_logits(1, 1.5)).repeat(rows, 1)
    chains = [Chain(settings) for _ in range(rows)]
    tracemalloc.start()
    apply(logits, [tokens] * rows, chains, inplace=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def time_example(path, settings, tokens):
    step = example_step(path, torch.from_numpy(tokens)[None], workloads.VOCAB, settings)
    return median(timed(step, torch.zeros(1, workloads.VOCAB)) for _ in range(3))


def by_length(example):
    dry = workloads.dry() | {"order": ["dry"]}
    curves = {}
    print("| History | Tokens | llama.cpp, µs | samplerkit, µs | Peak memory, kB |")
    print("|---|--:|--:|--:|--:|")
    for label, settings, source in [
        ("Text", dry, workloads.text),
        ("Near-periodic, base 1.01", dry | {"dry_base": 1.01}, workloads.near_loop),
    ]:
        for length in LENGTHS:
            tokens = source(length)
            theirs, ours = measure(Work(label, settings, tokens), 1.5, STEPS)
            times = {"llama.cpp": theirs, "samplerkit": ours}
            if example and length <= 130_000:
                times["vLLM's example, on the CPU"] = time_example(example, settings, tokens)
            for peer, seconds in times.items():
                curves.setdefault(label, {}).setdefault(peer, []).append(seconds * 1e6)
            if length in (13_000, 130_000, 1_300_000):
                peak = peak_bytes(settings, tokens) / 1000
                print(
                    f"| {label} | {length:,} | {theirs * 1e6:.0f} | {ours * 1e6:.0f} | {peak:.0f} |"
                )
    return curves


def by_rows():
    print("\n| Rows | µs a row | Peak memory, kB |\n|--:|--:|--:|")
    settings, tokens = workloads.popular(), workloads.text(8192)
    for rows in (256, 2560):
        given = torch.from_numpy(workloads.zipf_logits(1, 1.5)).expand(rows, -1)
        chains = [Chain(settings) for _ in range(rows)]
        seconds = median(
            timed(apply, given.clone(), [tokens] * rows, chains, True) for _ in range(3)
        )
        peak = peak_bytes(settings, tokens, rows) / 1000
        print(f"| {rows:,} | {seconds / rows * 1e6:.0f} | {peak:.0f} |")


def admission():
    print("\n| New breakers | Tables, ms | Then admission, ms | Then a worker, ms |")
    print("|---|--:|--:|--:|")
    vocabulary = Vocabulary.of(workloads.tokenizer())
    prose = workloads.tokenizer().decode(workloads.text(30_000).tolist())
    Chain({"dry_multiplier": 1}, vocabulary)
    for label, breakers in [
        ("The defaults and two names", ("\n", ":", '"', "*", "Seraphina", "Mr Darcy")),
        ("64 of 256 characters", tuple(prose[at * 256 :][:256] for at in range(64))),
    ]:
        settings = {"dry_multiplier": 1, "dry_sequence_breakers": breakers}
        times = [timed(text_breakers, vocabulary, breakers), timed(Chain, settings, vocabulary)]
        times.append(timed(Chain.restore, Chain(settings, vocabulary).export()))
        print(f"| {label} | {' | '.join(f'{seconds * 1e3:.1f}' for seconds in times)} |")


def plot(curves, path):
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, (label, peers) in zip(panels, curves.items(), strict=True):
        for peer, times in peers.items():
            panel.loglog(np.array(LENGTHS[: len(times)]), times, "o-", label=peer)
        panel.set(title=label, xlabel="Tokens of history")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("One DRY step, µs")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", help="the picture to write")
    parser.add_argument("--vllm-example", help="adds vLLM's DRY example to the picture")
    options = parser.parse_args()
    curves = by_length(options.vllm_example)
    by_rows()
    admission()
    if options.plot:
        plot(curves, options.plot)
