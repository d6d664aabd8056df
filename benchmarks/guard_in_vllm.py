"""The watchers' host time per step in vLLM's scheduler, at 256 requests.

It times the engine's own `check_stop` on its own requests, with the plugin's watchers and without.
The replies are text, of different lengths, so that the guard looks at 8 of them at each step.
"""

import statistics
import time
from types import SimpleNamespace

from tests.support import environment  # noqa: F401

# isort: split
import numpy as np
from vllm import SamplingParams
from vllm.v1.core.sched import scheduler as engine
from vllm.v1.request import Request

from benchmarks import workloads
from samplerkit.engine import Capabilities, admit
from samplerkit_vllm.engine import VLLM
from samplerkit_vllm.front_end import Admitted, add_parcels
from samplerkit_vllm.scheduler import follow

REQUESTS, STEPS, MAX_TOKENS = 256, 512, 10**6
MARKERS = {"thinking_start": "<issue_start>", "thinking_end": "<issue_closed>"}
BUDGET = {"thinking_token_budget": 10**5, "answer_tokens": 1024, "ensure_answer": True}
CASES = [
    *(("The guard", {"loop_guard": True}, length) for length in (1024, 8192, 65536)),
    ("The budget, `answer_tokens` and `ensure_answer`", BUDGET | MARKERS, 8192),
    ("Banned strings that rewind", {"banned_strings": ["\N{SNOWMAN}"]}, 1024),
]


def watched_requests(fields):
    tokenizer = workloads.tokenizer()
    can = {"runs_guard": True, "rewinds": True, "defers_stops": True, "knows_max_tokens": True}
    plan = admit(fields, {}, Capabilities(tokenizer=tokenizer, **can))
    caching = SimpleNamespace(enable_prefix_caching=True)
    scheduler = SimpleNamespace(max_model_len=MAX_TOKENS, cache_config=caching, requests={})
    prompt = workloads.encode("Think this over." * 20 + MARKERS["thinking_start"])
    for name in map(str, range(REQUESTS)):
        params = SamplingParams(max_tokens=MAX_TOKENS)
        params.all_stop_token_ids.add(tokenizer.eos_token_id)
        scheduler.requests[name] = request = Request(name, prompt, params, None)
        add_parcels(request, Admitted(plan))
        follow(VLLM, scheduler, request)
    return [*scheduler.requests.values()]


def measure(fields, length, stock):
    text, requests = (
        [*map(int, workloads.text(length + STEPS + REQUESTS))],
        watched_requests(fields),
    )
    for number, request in enumerate(requests):
        request.append_output_token_ids(text[: length + number])
        assert not engine.check_stop(request, MAX_TOKENS)

    # As the model's pass does, this leaves the processor's caches cold for each step.
    flush = np.zeros(1 << 23)
    times = {stock: [], engine.check_stop: []}
    for step in range(STEPS):
        for number, request in enumerate(requests):
            request.append_output_token_ids(text[length + number + step])
        for check_stop, seconds in times.items():
            flush += 1
            # The scheduler has just touched each request.
            for request in requests:
                stock(request, MAX_TOKENS)
            start = time.perf_counter()
            for request in requests:
                check_stop(request, MAX_TOKENS)
            seconds.append(time.perf_counter() - start)
    assert not any(request.is_finished() for request in requests)
    return [statistics.median(seconds) * 1e6 for seconds in times.values()]


def main():
    stock = engine.check_stop
    print(workloads.hardware())
    print("| Watcher | Tokens so far | Stock, µs a step | Watched | The watcher's share |")
    print("|---|--:|--:|--:|--:|")
    for name, fields, length in CASES:
        without, watched = measure(fields, length, stock)
        print(f"| {name} | {length:,} | {without:.0f} | {watched:.0f} | {watched - without:.0f} |")


if __name__ == "__main__":
    main()
