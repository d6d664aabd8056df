"""The detector's host time and memory, with lists as an engine's scheduler has them."""

import random
import time
import tracemalloc

import numpy as np

from benchmarks.loop_guard import rules
from samplerkit.reply.loops import LOOK_EVERY, LoopDetector, warm_up

REQUESTS = 256
LENGTHS = [1024, 8192, 32_768, 131_072]


def microseconds(function, *arguments):
    start = time.thread_time_ns()
    function(*arguments)
    return (time.thread_time_ns() - start) / 1000


def update_all(requests):
    for detector, reply in requests:
        detector.update(reply)


def check_all(check, requests):
    for _, reply in requests:
        check(reply)


def peak_bytes_per_token(ids, lengths):
    detector, peaks = LoopDetector(), []
    detector.update(ids[: lengths.start])
    tracemalloc.start()
    for length in lengths[::LOOK_EVERY]:
        detector.update(ids[:length])
        peaks.append(tracemalloc.get_traced_memory()[1] / length)
    tracemalloc.stop()
    return max(peaks)


def print_steps():
    """Random ids fill the tables fastest, and all 256 tables grow at once: the worst case."""
    rng, vocabulary = random.Random(0), list(range(128_256))
    requests = [(LoopDetector(), [0] * (number % LOOK_EVERY)) for number in range(REQUESTS)]
    print("| Tokens so far | Median, µs | 99th percentile | Slowest | Bytes a token |", end="")
    print(" vLLM, short, µs | vLLM, long, µs |\n|---|" + "--:|" * 6)
    for start, end in zip([0, *LENGTHS], LENGTHS, strict=False):
        times = []
        for _ in range(start, end):
            for (_, reply), token in zip(
                requests, rng.choices(vocabulary, k=REQUESTS), strict=True
            ):
                reply.append(token)
            times.append(microseconds(update_all, requests))
        cells = [*np.percentile(times, [50, 99, 100])]
        cells.append(peak_bytes_per_token(np.array(requests[0][1]), range(max(start, 512), end)))
        for setting in (rules.VLLM_SHORT, rules.VLLM_LONG) if rules.HAS_VLLM else ():
            check = rules.vllm_check(*setting)
            cells.append(np.median([microseconds(check_all, check, requests) for _ in range(9)]))
        print(f"| {start:,} to {end:,} | {' | '.join(f'{cell:,.0f}' for cell in cells)} |")


def print_prompt_search():
    copy = list(range(10)) * 1000
    prompt = list(range(10, 131_072 - len(copy))) + copy
    for kind, given in ("list", prompt), ("array", np.array(prompt)):
        runs = []
        for _ in range(9):
            update = LoopDetector(given).update
            runs.append([microseconds(update, copy[:n]) for n in range(0, len(copy), LOOK_EVERY)])
        looks = np.median(runs, axis=0)
        print(
            f"Copying from the end of a 128k prompt, as a {kind}: "
            f"one look of {max(looks):,.0f} µs, then {np.median(looks):.0f} µs a look."
        )


def print_cost():
    warm_up()
    print_steps()
    print()
    print_prompt_search()
