"""The guard's host time and memory, through `Watch.look`, with lists as a scheduler has them."""

import json
import random
import time
import tracemalloc

import numpy as np

from benchmarks import workloads
from benchmarks.loop_guard import rules
from benchmarks.workloads import encode
from samplerkit.reply.watch import Watch
from tests.support.watching import OPENINGS, watch_rules

REQUESTS, STEPS = 256, 512
LONG_PROMPT = 131_072
# As the model's pass does, adding to this leaves the processor's caches cold for each step.
CACHES = np.zeros(1 << 23)


def microseconds(function, *arguments):
    start = time.thread_time_ns()
    function(*arguments)
    return (time.thread_time_ns() - start) / 1000


def text(length):
    return workloads.text(length).tolist()


def records(length):
    """JSON with many numbers and few distinct runs, which is the most work to tell from a loop."""
    rng = random.Random(0)
    rows = [{"id": n, "done": True, "score": rng.randint(0, 9999)} for n in range(length // 8)]
    return encode(json.dumps(rows))[:length]


def equal_rows(length):
    """Runs of equal lines, which the guard follows at every look, but are too short to cut."""
    rng = random.Random(0)
    words, ids = text(8192), []
    while len(ids) < length:
        ids += (rng.sample(words, 20) + encode(" |\n")) * 100
    return ids[:length]


def new_watch(part, prompt=()):
    return Watch(watch_rules(workloads.tokenizer()), [*prompt, *encode(OPENINGS[part])])


def each_look(watch, ids):
    """The time of each look at a reply that grows to `ids`."""
    reply, times = [], []
    while watch.due <= len(ids):
        reply += ids[len(reply) : watch.due]
        times.append(microseconds(watch.look, reply))
    return times


def look_at_all(due):
    for watch, reply in due:
        watch.look(reply)


def check_all(check, requests):
    for _, reply in requests:
        check(reply)


def bytes_per_token(part, ids):
    watch = new_watch(part)
    tracemalloc.start()
    watch.look(ids)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / len(ids)


def measure(make, part, length):
    """The replies' lengths differ, as on a server."""
    ids = make(length + 17 * REQUESTS + STEPS)
    requests = [(new_watch(part), ids[: length + 17 * number]) for number in range(REQUESTS)]
    look_at_all(requests)
    steps = []
    for _ in range(STEPS):
        CACHES[:] += 1
        for _, reply in requests:
            reply.append(ids[len(reply)])
        due = [(watch, reply) for watch, reply in requests if watch.due <= len(reply)]
        steps.append(microseconds(look_at_all, due))
    assert not any(watch.take_events() for watch, _ in requests), "these are right replies"
    looks = np.median([each_look(new_watch(part), ids) for _ in range(5)], axis=0)
    cells = [np.median(steps), np.mean(steps), looks.max(), bytes_per_token(part, ids)]
    for setting in (rules.VLLM_SHORT, rules.VLLM_LONG) if rules.HAS_VLLM else ():
        check = rules.vllm_check(*setting)
        cells.append(np.median([microseconds(check_all, check, requests) for _ in range(9)]))
    return cells


def print_steps():
    print(
        "| Replies | Tokens, from | Median step, µs | Mean | Slowest look | Bytes a token |", end=""
    )
    print(" vLLM, short, µs | vLLM, long, µs |\n|---|" + "--:|" * 7)
    for name, make, part, lengths in [
        ("Text, as answers", text, "answer", [0, 8192, 131_072]),
        ("Text, as thoughts", text, "thought", [0, 8192, 131_072]),
        ("JSON with many numbers", records, "answer", [0, 32_768]),
        ("Runs of equal lines", equal_rows, "answer", [0, 32_768]),
    ]:
        for length in lengths:
            cells = " | ".join(f"{cell:,.0f}" for cell in measure(make, part, length))
            print(f"| {name} | {length:,} | {cells} |", flush=True)


def print_lockstep():
    ids = text(8192)
    requests, steps = [(new_watch("answer"), []) for _ in range(REQUESTS)], []
    while (due := requests[0][0].due) <= len(ids):
        for _, reply in requests:
            reply += ids[len(reply) : due]
        steps.append(microseconds(look_at_all, requests))
    print(
        f"With all replies at one length, {len(steps)} of {len(ids):,} steps have the looks: "
        f"the median one takes {np.median(steps):,.0f} µs, and the slowest {max(steps):,.0f}."
    )


def print_prompt_reading():
    copy = encode("retry the upload after a short pause\n" * 1200)
    prompt = text(LONG_PROMPT - len(copy)) + copy + encode("<|im_end|>")
    for part in ("answer", "thought"):
        runs = [each_look(new_watch(part, prompt), copy) for _ in range(9)]
        looks = np.sort(np.median(runs, axis=0))[::-1]
        slowest = ", ".join(f"{look:,.0f}" for look in looks[:4])
        print(
            f"Copying {len(copy):,} repetitive tokens from a 128k prompt, in the {part}: "
            f"the slowest looks take {slowest} µs, the median one {np.median(looks):.0f}."
        )


def print_cost():
    print_steps()
    print()
    print_lockstep()
    print_prompt_reading()
