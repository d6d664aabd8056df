"""The loop guard's host time per step in vLLM's scheduler, at 256 requests.

It times the engine's own `check_stop` on its own requests, with the plugin's guard and without.
The replies are Zipf-distributed ids, of different lengths, so that 8 requests are due at each step.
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

from samplerkit.engine import Capabilities, LoopGuard, admit
from samplerkit_vllm import scheduler

REQUESTS, STEPS = 256, 512


def measure(length, stock):
    table = admit({"loop_guard": True}, {}, Capabilities(runs_guard=True)).guard_table()
    host = SimpleNamespace(samplerkit_to_close=set())
    params = SamplingParams(max_tokens=10**6, ignore_eos=True)
    text = np.random.default_rng(0).zipf(1.2, length + STEPS + REQUESTS).clip(max=10**5).tolist()
    requests = [Request(str(number), [1] * 100, params, None) for number in range(REQUESTS)]
    for number, request in enumerate(requests):
        scheduler.guard(engine, host, request, table)
        request.append_output_token_ids(text[: length + number])
        assert not engine.check_stop(request, 10**7)

    # As the model's pass does, this leaves the processor's caches cold for each step.
    flush = np.zeros(1 << 23)
    times = {stock: [], engine.check_stop: []}
    for step in range(STEPS):
        for check_stop, seconds in times.items():
            flush += 1
            if check_stop is stock:
                for number, request in enumerate(requests):
                    request.append_output_token_ids(text[length + number + step])
            else:
                # The scheduler has just touched each request in either case.
                for request in requests:
                    stock(request, 10**7)
            start = time.perf_counter()
            for request in requests:
                check_stop(request, 10**7)
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) * 1e6 for seconds in times.values()]


def main():
    stock = engine.check_stop
    LoopGuard.warm_up()
    print("| Tokens so far | Stock, µs a step | Guarded | The guard's share |\n|--:|--:|--:|--:|")
    for length in (1024, 8192, 65536):
        without, guarded = measure(length, stock)
        print(f"| {length:,} | {without:.0f} | {guarded:.0f} | {guarded - without:.0f} |")


if __name__ == "__main__":
    main()
