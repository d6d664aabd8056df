"""The memory that a large ban list adds to a request with many children or prompts.

Each request goes to a new vLLM server without the list, and to one whose policy forces it. The
figures are the resident memory of all its processes before the request, and their peak over that.
"""

import contextlib
import io
import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from tests.support import vllm_engine
from tests.support.environment import MODEL

REQUESTS = {"n = 1,000": {"prompt": "Hi", "n": 1000}, "500 prompts": {"prompt": ["Hi"] * 500}}


def largest_list():
    rng = random.Random(0)
    return ["".join(rng.choices("etaoin shrdlu", k=50)).strip() for _ in range(10_000)]


def megabytes():
    processes = psutil.Process().children(recursive=True)
    return sum(process.memory_info().rss for process in processes) / 1e6


def measure(client, body):
    """The memory and its growth in MB, and the slowest answer of /health meanwhile in ms."""
    before, peak, slowest = megabytes(), 0, 0
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(client.post, "/v1/completions", json=body)
        while not reply.done():
            start = time.perf_counter()
            client.get("/health").raise_for_status()
            slowest, peak = max(slowest, time.perf_counter() - start), max(peak, megabytes())
            time.sleep(0.05)
    reply.result().raise_for_status()
    return before, peak - before, slowest * 1e3


def on_a_new_server(presets, body):
    """A server keeps memory that it has freed, which would hide the next request's needs."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        policy = Path(folder, "policy.json")
        policy.write_text(json.dumps({"presets": presets}))
        options = {"additional_config": {"samplerkit": str(policy)}, "max_num_seqs": 64}
        with vllm_engine.serve(**options) as url, httpx.Client(base_url=url, timeout=900) as client:
            plain = {"model": MODEL, "prompt": "Hi", "max_tokens": 2}
            client.post("/v1/completions", json=plain).raise_for_status()
            return measure(client, plain | body | {"preset": "measured"})


def main():
    lists = {"None": {}, "10,000 strings": {"force": {"banned_strings": largest_list()}}}
    print("| Request | List | Before, MB | Added | Slowest /health, ms |\n|---|---|--:|--:|--:|")
    for label, body in REQUESTS.items():
        for name, preset in lists.items():
            before, added, slowest = on_a_new_server({"measured": preset}, body)
            print(f"| {label} | {name} | {before:.0f} | {added:.0f} | {slowest:.0f} |", flush=True)


if __name__ == "__main__":
    main()
