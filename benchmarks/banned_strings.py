"""What `banned_strings` costs: a step beside DRY's, a list, the matcher, a neighbour's wait."""

import argparse
import asyncio
import json
import logging
import random
import re
import statistics
import time
from typing import get_args

from benchmarks import workloads

# isort: split
import numpy as np
import torch

from samplerkit import Chain, apply
from samplerkit.engine import Capabilities, Request, Vocabulary
from samplerkit.engine.http import Server
from samplerkit.text.folding import Match
from samplerkit.text.matcher import PhraseMatcher, matcher_tables
from samplerkit.text.phrases import phrase_table
from tests.support.tokenizers import TEKKEN, mistral

STEPS, ROUNDS = 1000, 7
rng = random.Random(0)


def reference_text(vocabulary, length):
    return np.array(
        vocabulary.encode_mid_line(workloads.tokenizer().decode(workloads.text(length)))
    )


def phrases(count):
    """A third are long words, and the rest runs of 2 to 5 words, from the text that is read."""
    words = re.findall("[A-Za-z]+", workloads.tokenizer().decode(workloads.text(128 << 10)))
    long_words = sorted({word.lower() for word in words if len(word) >= 8})
    chosen = set(rng.sample(long_words, min(count // 3, len(long_words))))
    while len(chosen) < count:
        start = rng.randrange(len(words))
        chosen.add(" ".join(words[start : start + rng.randint(2, 5)]).lower())
    return sorted(chosen)


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def cpu_seconds(function, *args):
    """For a call so long that other work on the machine would interrupt it."""
    start = time.thread_time()
    function(*args)
    return time.thread_time() - start


def request(count, match):
    return {"banned_strings": phrases(count), "banned_strings_match": match}


def step_costs(vocabulary, count, match):
    """The two take turns at each position of the same text, on fresh logits."""
    requests = [request(count, match), {"dry_multiplier": 0.8}]
    chains = [Chain(request, vocabulary) for request in requests]
    given = torch.randn(1, len(vocabulary.texts))
    logits, text = given.clone(), reference_text(vocabulary, 40 << 10)
    for length in (2 << 10, 8 << 10, 32 << 10):
        times = np.zeros((ROUNDS, STEPS, 2))
        for turn, step, which in np.ndindex(times.shape):
            logits.copy_(given)
            history = [text[: length + step]]
            times[turn, step, which] = seconds(apply, logits, history, [chains[which]], True)
        steps = np.median(times, axis=0) * 1e6
        (ours, dry), means = np.median(steps, axis=0), steps.mean(axis=0)
        figures = f"{ours:.1f} | {dry:.1f} | {ours / dry:.2f} | {means[0] / means[1]:.2f}"
        print(f"| {count:,} | {length >> 10}k | {figures} |", flush=True)


def request_costs(vocabulary, count, match):
    lists = [request(count, match) for _ in range(ROUNDS)]
    first, again = ([cpu_seconds(Chain, it, vocabulary) for it in lists] for _ in range(2))
    chain = Chain(lists[0], vocabulary)
    handed = [seconds(lambda: Chain.restore(chain.export())) for _ in range(ROUNDS)]
    size = chain.tables["banned_strings"].nbytes / 1e6
    times = " | ".join(f"{statistics.median(it) * 1e3:.1f}" for it in (first, again, handed))
    # Each request brings strings of its own, unless the list is a policy's.
    sent = json.dumps(lists[0]["banned_strings"])
    copies = [tuple(json.loads(sent)) for _ in range(ROUNDS**2)]
    equal, same = (
        statistics.median(seconds(phrase_table, vocabulary, it, match, ()) for it in tuples) * 1e6
        for tuples in (copies, copies[:1] * len(copies))
    )
    print(f"| {count:,} | {times} | {equal:.0f} | {same:.0f} | {size:.2f} |", flush=True)


def matcher_costs(vocabulary, count, match):
    lists = [tuple(phrases(count)) for _ in range(ROUNDS)]
    first = statistics.median(cpu_seconds(matcher_tables, vocabulary, it, match) for it in lists)
    tables = matcher_tables(vocabulary, lists[0], match)
    making = statistics.median(seconds(PhraseMatcher, *tables) for _ in range(STEPS))
    text = reference_text(vocabulary, 8 << 10).tolist()
    matchers = [PhraseMatcher(*tables) for _ in range(ROUNDS)]
    reads = np.median([[seconds(it.read, token) for token in text] for it in matchers], axis=0)
    figures = [first * 1e3, making * 1e6, *np.percentile(reads, [50, 99]) * 1e6]
    times = " | ".join(f"{it:.1f}" for it in figures)
    print(f"| {count:,} | {times} | {tables[1].nbytes / 1e6:.2f} |", flush=True)


async def waits(server, engine, count, match):
    """A request with DRY is admitted every 2 ms, while a new list is compiled."""

    async def neighbour():
        start = time.perf_counter()
        await asyncio.sleep(0.002)
        await server.admit({"dry_multiplier": 0.8}, engine, Request())
        return (time.perf_counter() - start - 0.002) * 1e3

    times = [await neighbour() for _ in range(0 if count else 1000)]
    for body in [json.dumps(request(count, match)) for _ in range(ROUNDS if count else 0)]:
        await asyncio.sleep(2)  # The compiler rests between lists, which would flatter the figures.
        costly = asyncio.ensure_future(server.admit(json.loads(body), engine, Request()))
        while not costly.done():
            times.append(await neighbour())
        costly.result()
    figures = " | ".join(f"{ms:.1f}" for ms in np.percentile(times, [50, 99, 100]))
    print(f"| {count:,} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.banned_strings", description=__doc__)
    parser.add_argument("--tokenizer", choices=["tekken", "smollm2"], default="tekken")
    parser.add_argument("--match", choices=get_args(Match), default="start")
    arguments = parser.parse_args()
    is_tekken, match = arguments.tokenizer == "tekken", arguments.match
    vocabulary = Vocabulary.of(mistral(TEKKEN) if is_tekken else workloads.tokenizer())
    engine = Capabilities(tokenizer=vocabulary)
    once = cpu_seconds(Chain, {"banned_strings": ["a testament to"]}, vocabulary)
    server = Server(None, lambda: engine, logging.getLogger())
    print(f"{workloads.hardware()}; {len(vocabulary.texts):,} tokens, indexed in {once:.1f} s")

    print("\n| Phrases | History | A step, µs | DRY's | Ratio | Ratio of the means |")
    print("|--:|--:|--:|--:|--:|--:|")
    for count in (2500, 10_000):
        step_costs(vocabulary, count, match)
    print(
        "\n| Phrases | A new list, ms | A known one | Export and restore "
        "| Finding its table, µs | For a policy's list | Table, MB |"
    )
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for count in (10, 2500, 10_000):
        request_costs(vocabulary, count, match)
    print(
        "\n| Phrases | A new list, ms | A new matcher, µs | A token, µs | 99th percentile "
        "| Table, MB |"
    )
    print("|--:|--:|--:|--:|--:|--:|")
    for count in (10, 2500, 10_000):
        matcher_costs(vocabulary, count, match)
    print(
        "\n| Phrases in each new list | A neighbour's admission, ms | 99th percentile | Slowest |"
    )
    print("|--:|--:|--:|--:|")
    for count in (0, 2500, 10_000):
        asyncio.run(waits(server, engine, count, match))


if __name__ == "__main__":
    main()
