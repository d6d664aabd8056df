"""The memory that a large ban list adds to a request with many children or prompts.

A real vLLM server has the list in a preset. Each request goes to it without the preset and then
with it. The figure is the peak of the resident memory of all its processes, over what they had.
"""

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
    """The growth in MB, and the slowest answer of /health meanwhile in ms."""
    before, peak, slowest = megabytes(), 0, 0
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(client.post, "/v1/completions", json=body)
        while not reply.done():
            start = time.perf_counter()
            client.get("/health").raise_for_status()
            slowest, peak = max(slowest, time.perf_counter() - start), max(peak, megabytes())
            time.sleep(0.05)
    reply.result().raise_for_status()
    return peak - before, slowest * 1e3


def main():
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy.json")
        preset = {"force": {"banned_strings": largest_list()}}
        policy.write_text(json.dumps({"presets": {"bans": preset}}))
        options = {"additional_config": {"samplerkit": str(policy)}, "max_num_seqs": 64}
        print("| Request | List | Memory added, MB | Slowest /health, ms |\n|---|---|--:|--:|")
        for label, fields in REQUESTS.items():
            # A server keeps memory that it has freed, which would hide the next request's needs.
            for has_list in (False, True):
                with vllm_engine.serve(**options) as url:
                    client = httpx.Client(base_url=url, timeout=900)
                    plain = {"model": MODEL, "prompt": "Hi", "max_tokens": 2}
                    client.post("/v1/completions", json=plain).raise_for_status()
                    body = plain | fields | ({"preset": "bans"} if has_list else {})
                    grown, slowest = measure(client, body)
                row = (
                    label,
                    "10,000 strings" if has_list else "None",
                    f"{grown:.0f}",
                    f"{slowest:.0f}",
                )
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
