"""One decode step on a GPU: the Triton kernels, plain torch, and for DRY vLLM's example."""

import statistics
import time

from benchmarks import workloads

# isort: split
import numpy as np
import torch

from benchmarks.against_llama_cpp import check_equal
from benchmarks.vllm_example import example_step
from samplerkit import Chain
from samplerkit.runtime.batched.chains import run_batch


def works():
    for length in (2, 32, 128):
        yield f"DRY, text, {length}k", workloads.dry(), workloads.text(length << 10)
    yield "DRY, loop, 32k", workloads.dry(), workloads.loop(32 << 10)
    yield "DRY, min-p, XTC, temperature last; 8k", workloads.popular(), workloads.text(8192)
    for name, value in [("top_p", 0.95), ("typical_p", 0.9), ("top_n_sigma", 1), ("top_k", 40)]:
        yield f"{name} {value}", {name: value}, workloads.text(8192)


def time_step(step, given, repeats):
    """The median wall time until the device is done, after a step to warm up; and the result."""
    times = []
    for _ in range(1 + repeats):
        logits = given.clone()
        torch.get_device_module(given.device).synchronize()
        start = time.perf_counter()
        step(logits)
        torch.get_device_module(given.device).synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), logits[-1].cpu().numpy()


def measure(settings, history, rows, options, repeats=30):
    """Seconds a step for the kernels, plain torch and, if it applies, vLLM's example."""
    given = torch.from_numpy(workloads.zipf_logits(rows, options.zipf)).to(options.device)
    on_host = np.array([np.roll(history, 97 * row) for row in range(rows)])
    tokens = torch.from_numpy(on_host).to(options.device)
    chains = [Chain(settings) for _ in range(rows)]
    steps = [
        lambda logits: run_batch(logits, tokens, chains, fuse=True),
        lambda logits: run_batch(logits, on_host, chains, fuse=False),
    ]
    if options.vllm_example and settings is workloads.dry():
        steps.append(example_step(options.vllm_example, tokens, workloads.VOCAB, settings))
    times, results = zip(*(time_step(step, given, repeats) for step in steps), strict=True)
    for result in results[1:]:
        check_equal(results[0], result, given[-1].cpu().numpy(), settings)
    return times


def main(options):
    print(f"{torch.cuda.get_device_name()}; µs a step\n")
    print("| Work | Rows | samplerkit | Times faster than plain torch | Than vLLM's example |")
    print("|---|--:|--:|--:|--:|")
    for label, settings, history in works():
        for rows in (1, 64, 256) if options.only in label else ():
            ours, *peers = measure(settings, history, rows, options)
            ratios = " | ".join(f"{peer / ours:.1f}" for peer in peers)
            print(f"| {label} | {rows} | {ours * 1e6:.0f} | {ratios} |")
