"""One decode step on a GPU, on the path that vLLM takes: the kernels beside their peers."""

import statistics
import time
from dataclasses import replace
from functools import partial
from itertools import product
from unittest.mock import patch

from benchmarks import gpu_peers, gpu_steps, workloads

# isort: split
import torch

from benchmarks.vllm_example import example_step
from samplerkit.runtime import self_test

STEPS, PLAIN_STEPS = 30, 3
# In the GPU's clock cycles: long enough for the host to queue all of a step's kernels behind it.
HEAD_START = 4_000_000


def time_step(apply, given, device):
    """Seconds on the device and on the host, and the result."""
    logits = given.clone()
    if device == "cuda":
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # As a model's forward pass would, this flushes the GPU's cache and keeps it busy.
        torch.empty(64 << 20, device=device).zero_()
        torch.cuda._sleep(HEAD_START)
        start.record()
    began = time.perf_counter()
    apply(logits)
    on_host = time.perf_counter() - began
    if device != "cuda":
        return on_host, on_host, logits
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000, on_host, logits


def measure(work, rows, device, vocab_size, steps, fuse):
    with patch.object(self_test, "kernels_work", lambda *_: fuse):
        server = gpu_steps.Server(work, rows, device, vocab_size)
    applies = [partial(server.apply, rows=server.rows(STEPS - at)) for at in range(1 + steps)]
    return medians(applies, server.given, device)


def measure_example(path, rows):
    """vLLM's own example of DRY, for a machine that has vLLM."""
    server = gpu_steps.Server(gpu_steps.usual_works()[0], rows, "cuda")
    settings = gpu_steps.DRY | {"dry_breaker_ids": []}
    apply = example_step(path, server.tokens, workloads.VOCAB, settings)
    return medians([apply] * (1 + STEPS), server.given, "cuda")[0]


def print_peers(works, batches, device, vocab_size, steps):
    if not (peers := gpu_peers.installed(device)):
        print("\nNeither vLLM nor FlashInfer is installed, so they were not timed.")
        return
    print("\nFrom bfloat16 logits to a token, in µs on the device / on the host:\n")
    print(f"| Work | Rows | {' | '.join(peers)} |\n|---|--:|{'--:|' * len(peers)}")
    for work, rows in product(works, batches):
        server, cells = gpu_steps.Server(work, rows, device, vocab_size), []
        for make_step in peers.values():
            if step := make_step(server, work.settings):
                times = medians([step] * (1 + steps), server.given.bfloat16(), device)
                cells.append(f"{times[0] * 1e6:.0f} / {times[1] * 1e6:.0f}")
            else:
                cells.append("")
        print(f"| {work.label} | {rows} | {' | '.join(cells)} |")


def medians(applies, given, device):
    """On the device and on the host, after one step to warm up; and that step's result."""
    first, *later = (time_step(apply, given, device) for apply in applies)
    on_device, on_host, _ = zip(*later, strict=True)
    return statistics.median(on_device), statistics.median(on_host), first[2]


def agree(ours, plain):
    """Rounding moves the edge of a cut that keeps thousands of tokens."""
    both = ours.isfinite() & plain.isfinite()
    same_cut = (ours.isfinite() != plain.isfinite()).sum() <= both.sum() // 20
    return bool(same_cut and ours[both].allclose(plain[both], 1e-3, 1e-3))


def main(options):
    """Returns whether all results were right. On a CPU it is a rehearsal, at a small size."""
    is_real = options.device == "cuda"
    device = "cuda" if is_real else "cpu"
    vocab_size, steps = (workloads.VOCAB, (STEPS, PLAIN_STEPS)) if is_real else (1200, (1, 1))
    where = torch.empty(0, device=device).device
    for attempt in ("First", "Second"):
        began = time.perf_counter()
        fault = self_test.find_fault(where, vocab_size)
        print(f"{attempt} self-test: {fault or 'passed'}, {time.perf_counter() - began:.2f} s\n")
    print("| Work | Rows | Device, µs | Host, µs | Times faster than plain torch | Results |")
    print("|---|--:|--:|--:|--:|---|")
    batches = (1, 32, 128, 256) if is_real else (2,)

    def chosen(works):
        works = [work for work in works if options.only in work.label]
        return (
            works
            if is_real
            else [replace(it, history=it.history[:60] % vocab_size) for it in works]
        )

    usual = chosen(gpu_steps.usual_works())
    # One hard request is what could stall its batch.
    cases = [*product(usual, batches), *product(chosen(gpu_steps.hard_works()), [1])]
    all_agree = fault is None
    for work, rows in cases:
        ours, on_host, result = measure(work, rows, device, vocab_size, steps[0], fuse=True)
        plain, _, expected = measure(work, rows, device, vocab_size, steps[1], fuse=False)
        all_agree &= (same := agree(result, expected))
        figures = f"{ours * 1e6:.0f} | {on_host * 1e6:.0f} | {plain / ours:.1f}"
        print(f"| {work.label} | {rows} | {figures} | {'equal' if same else 'DIFFER'} |")
    for rows in batches if options.vllm_example else ():
        seconds = measure_example(options.vllm_example, rows)
        print(f"| DRY, by vLLM's example | {rows} | {seconds * 1e6:.0f} | | | |")
    print_peers(usual, batches, device, vocab_size, steps[0])
    return all_agree
